"""Where Attendant keeps its files."""

import os
from pathlib import Path


def attendant_home() -> Path:
    return Path(os.environ.get("ATTENDANT_HOME") or "~/.attendant").expanduser().resolve()
