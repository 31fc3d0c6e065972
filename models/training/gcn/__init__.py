"""Fit a GCN to a graph. `fit.py` is the way in; `options.py` imports no torch."""
