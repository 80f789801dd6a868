"""Reduces the functions of `faltung.signal` and `faltung.ndimage` to the library's filters."""
