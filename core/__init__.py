"""What every other package uses: errors, warnings, limits, format versions and text decoding."""
