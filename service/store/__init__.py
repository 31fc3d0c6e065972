"""Keeps graphs, jobs, models and downloads in a folder or a bucket that all replicas share."""
