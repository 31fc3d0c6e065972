"""Show what a model attends to."""
