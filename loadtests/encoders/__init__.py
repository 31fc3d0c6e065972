"""Load tests and benchmarks of encoders."""
