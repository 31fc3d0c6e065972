"""Export the models that read their input once: encoders, and other classifiers."""
