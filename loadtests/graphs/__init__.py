"""Load tests, speed and quality of the graph models."""
