"""Lowers the PyTorch Transformer to ONNX graphs with fused attention over a KV cache."""
