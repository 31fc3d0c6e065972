"""The attention task: returns the attention weights of a model for a text."""
