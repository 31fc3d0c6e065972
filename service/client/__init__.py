"""A typed client of the REST API. It imports neither Ray nor torch, nor even NumPy."""

from attendant.core.errors import AttendantError
from attendant.service.client.client import Client

__all__ = ["AttendantError", "Client"]
