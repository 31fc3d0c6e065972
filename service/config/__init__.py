"""The server's configuration and its API keys."""
