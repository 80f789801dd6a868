"""Issues the native library's warnings as Python's."""

import os
import sys
import warnings
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep


def issue(message: bytes) -> None:
    """Warns at the first caller outside the package.

    The message is bytes, since it may hold a file's name in any encoding.
    """
    level, frame = 1, sys._getframe()
    while (caller := _caller_if_inside(frame)) is not None:
        level, frame = level + 1, caller
    warnings.warn(message.decode(errors="backslashreplace"), RuntimeWarning, stacklevel=level)


def _caller_if_inside(frame: FrameType) -> FrameType | None:
    return frame.f_back if frame.f_code.co_filename.startswith(_PACKAGE) else None
