"""Recognise a full disk, however the library that wrote to it words the failure."""

import errno
import re

FULL = (errno.ENOSPC, errno.EDQUOT)
_WITHOUT_ERRNO = re.compile(
    r"No space left on device|Disk quota exceeded"
    r"|^\d+ requested and \d+ written|^Not enough free space"  # NumPy's.
)


def is_disk_full(error: BaseException | None) -> bool:
    """Also if the error arose in handling that one. Others may quote a user, and are not read."""
    if error is None:
        return False
    if isinstance(error, OSError) and error.errno is not None:
        is_full = error.errno in FULL
    else:
        is_full = isinstance(error, OSError) and bool(_WITHOUT_ERRNO.search(str(error)))
    return is_full or is_disk_full(error.__cause__ or error.__context__)
