"""Turns a checkpoint into a verified ONNX bundle: tracing, quantization and verification."""
