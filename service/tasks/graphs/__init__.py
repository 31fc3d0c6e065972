"""The graph tasks: loading graphs, running GCNs on them, and fitting GCNs as jobs."""
