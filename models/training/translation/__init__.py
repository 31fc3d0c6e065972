"""Train the encoder-decoder of "Attention Is All You Need" from scratch, on parallel text."""
