"""Score a running server on a labelled set."""
