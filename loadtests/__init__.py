"""Locust scenarios, and side-by-side benchmarks with their peer servers."""
