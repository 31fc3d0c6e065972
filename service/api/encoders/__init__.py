"""The routes of encoders and other classifiers."""
