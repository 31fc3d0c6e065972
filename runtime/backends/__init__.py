"""Runs a bundle in ONNX Runtime. `base.py` has the interface that the engine uses."""
