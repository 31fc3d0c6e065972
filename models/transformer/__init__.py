"""One Transformer, shaped by a config, under the names of "Attention Is All You Need"."""
