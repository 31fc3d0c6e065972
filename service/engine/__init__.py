"""Continuously batched decoding: each step is schedule, run, advance."""
