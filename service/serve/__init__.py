"""Many replicas: their deployments, the calls between them, and what they share."""
