"""Decodes uploaded images, audio and video, in the replica that takes the request."""
