"""From the columns that people have to the numbers that a model takes."""
