"""What the export of a generative model does differently for text, for speech and for pixels."""
