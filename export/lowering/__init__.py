"""Write the Transformer as ONNX graphs with fused attention over a cache."""
