"""The bundle format: a folder with ONNX graphs, their weights, a tokenizer and a manifest."""
