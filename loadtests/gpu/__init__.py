"""The check of the CUDA path, for a GPU machine that has no network and no Ray."""
