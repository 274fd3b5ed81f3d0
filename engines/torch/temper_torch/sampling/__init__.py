"""The two samplers.

The slot sampler (scheduler.py, step.py) does continuous batching, and an answer does not depend on the others in the
batch. The wave sampler (waves.py) decodes a fixed batch, in groups ("waves") that fit the KV cache.
"""
