"""Graphs as tables: reading them from files, and turning their columns into model features."""
