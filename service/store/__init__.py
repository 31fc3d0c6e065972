"""Graphs, jobs and fitted models, kept where every replica can reach them."""
