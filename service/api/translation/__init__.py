"""The routes that translate texts and files."""
