"""Turn columns into features: `infer.py` makes a schema, and `pipeline.py` applies it."""
