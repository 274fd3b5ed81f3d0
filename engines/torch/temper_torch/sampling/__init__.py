"""Sampling: in slots, where an answer depends on no other, or else in waves."""
