"""Samples pictures, pixel by pixel."""
