"""One module for each format. `formats.py` tells them apart, and `files.py` is the way in."""
