"""Graphs, their readers and their features. Replicas use this package: it imports no torch."""
