"""Export a graph convolutional network to a bundle. `process.py` imports no torch."""
