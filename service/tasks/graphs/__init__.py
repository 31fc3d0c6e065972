"""The graph tasks: storing, fitting, and predicting."""
