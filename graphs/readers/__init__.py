"""Readers of graph files. To add a format, write its module and list it in `files.py`."""
