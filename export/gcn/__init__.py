"""Export a graph convolutional network. `bundle` and `process` import no torch."""
