"""The engine: continuous batching for models that generate, and dynamic batching for encoders."""
