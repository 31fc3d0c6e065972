"""A server with more replicas, with too much load or input, and over time."""
