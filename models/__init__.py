"""Model definitions in PyTorch, and the reading of checkpoints into them."""
