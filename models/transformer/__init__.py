"""The one PyTorch Transformer that every family loads into, shaped by a `TransformerConfig`."""
