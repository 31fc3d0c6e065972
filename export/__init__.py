"""From a checkpoint to a verified ONNX bundle, and the code that runs a bundle."""
