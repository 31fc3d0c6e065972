"""Training: translation models from parallel text, and GCNs from a graph."""
