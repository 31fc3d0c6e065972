"""The GCN in PyTorch, its checkpoints, and the import of PyTorch Geometric's models."""
