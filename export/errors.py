"""What can go wrong in making or opening a bundle."""

from attendant.models.errors import AttendantError


class ExportError(AttendantError):
    """A bundle could not be made."""


class ResourceError(ExportError):
    """An export lacked the checkpoint, the disk space or the memory. It may work another time."""


class AccuracyError(ExportError):
    """A bundle's numbers are too far from the original's."""


class BundleError(AttendantError):
    """A bundle is damaged, or of a format that this release cannot read."""


class DeviceError(AttendantError):
    """A model is to run on a device that is not there, or does not suit it."""


class ChatError(AttendantError):
    """A model's chat template cannot render a conversation."""
