"""The tensor work of Temper's torch engine. engines/torch/engine.ts is its caller, and checks every argument."""
