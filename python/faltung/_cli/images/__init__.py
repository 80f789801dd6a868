"""Reads images with all of their bits, bands and pages, or refuses them with the cause."""

from __future__ import annotations

from pathlib import Path

from faltung._cli.images import pillow
from faltung._cli.images.picture import Picture

__all__ = ["Picture", "read"]

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read(path: Path) -> Picture:
    with path.open("rb") as file:
        is_tiff = file.read(4) in _TIFF_SIGNATURES
    try:
        if is_tiff:
            # This import waits until here, so that commands on other files start quickly.
            from faltung._cli.images import tiff

            return Picture.of_pages(path, tiff.read_pages(path))
        return Picture.of_pages(path, pillow.read_pages(path))
    except MemoryError:
        raise
    except Exception as error:  # Each decoder raises its own kinds of error for a damaged file.
        raise ValueError(f"{path} is neither a .npy file nor a readable image: {error}") from error
