"""Exports the models that generate no text: encoders, and classifiers of any family."""
