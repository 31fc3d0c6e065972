"""The routes of encoder-only models, for text and for images."""
