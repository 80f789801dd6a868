"""Faltung within PyTorch: `torch.compile(model, backend="faltung")` needs no import of this."""

from faltung.torch.weights import refresh

__all__ = ["refresh"]
