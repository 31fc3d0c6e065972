"""Documents: take the words out of a format, and put their translation back."""
