"""Runs PyTorch's own layers and calls on Faltung.

`accelerate` changes a model's layers, and `enabled` this thread's plain calls. The back end of
`torch.compile(model, backend="faltung")` needs no import of this module.
"""

from faltung import _public
from faltung._torch.acceleration import _rebuild as _rebuild
from faltung._torch.acceleration import accelerate, report, restore
from faltung._torch.compiler.weights import refresh
from faltung._torch.forwards import LayerReport
from faltung._torch.forwards import _State as _State
from faltung._torch.interception import enabled

__all__ = ["LayerReport", "accelerate", "enabled", "refresh", "report", "restore"]

# Pickles of accelerated layers hold `_rebuild` and `_State`, so their names and arguments must
# stay.
_public.publish(globals(), [*__all__, "_rebuild", "_State"])
