"""Inference with graph convolutional networks."""
