"""The graph convolutional network. `config`, `card` and `field` import no torch."""
