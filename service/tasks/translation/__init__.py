"""Translation: from a text to sentences for the engine, and back."""
