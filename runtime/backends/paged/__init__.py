"""The back end for decoders on a GPU: a paged KV cache, CUDA graphs, and sampling on the device."""
