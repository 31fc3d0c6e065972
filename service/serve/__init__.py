"""Runs the API and the models on Ray Serve: startup, deployments, replicas and bundles."""
