"""Keeps the user's tuning results out of the tests, and the tests' out of the user's."""

import os
import tempfile

_FOLDER = tempfile.TemporaryDirectory(prefix="faltung-tests-")
os.environ["FALTUNG_CACHE_DIR"] = _FOLDER.name


def pytest_unconfigure():
    _FOLDER.cleanup()
