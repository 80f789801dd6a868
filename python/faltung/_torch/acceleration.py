"""Makes the layers of a model run on Faltung.

A layer keeps its class, on which parametrisations, lazy modules and every `type(layer) is ...`
depend. It gets a `forward` of its own instead, and methods that give each copy one too.

Methods that were bound to the layer would keep it alive until the next garbage collection. So they
are bound to a proxy, a second object of its class that shares its `__dict__`, and which finds the
layer by a weak reference.
"""

from __future__ import annotations

import copy
import warnings
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import nn

from faltung import _arguments
from faltung._torch.forwards import (
    KINDS,
    LayerReport,
    _State,
    forward_replacing,
    layer_of,
    state_of,
)

Module = TypeVar("Module")


def accelerate(module: Module) -> Module:
    """Makes the Conv, ConvTranspose and Linear layers of a model, or one layer, run on Faltung.

    It works in place, for training and for inference, and returns the module. The layers keep
    their classes, parameters and hooks. `report` tells what they did, and `restore` undoes it.
    """
    for _, layer in _named_modules(module):
        own, state = vars(layer), state_of(layer)
        if state and _is_clone(layer):
            _release(layer)
        elif state and not state.is_active:
            if _is_wrapped(layer):
                own["_faltung"] = _State(state.own_forward)
            else:
                _release(layer)
        if isinstance(layer, KINDS) and not state_of(layer):
            own["_faltung"] = _State(own.get("forward"))
            _bind(layer)
    # PyTorch is retiring this class.
    if isinstance(module, getattr(torch.jit, "ScriptModule", ())):
        warnings.warn(
            "a TorchScript module does not call its layers through Python, so it stays with "
            "PyTorch; accelerate the module that it was made from, and call that",
            stacklevel=2,
        )
    return module


def restore(module: Module) -> Module:
    """Undoes `accelerate`, in place, and returns the module."""
    for _, layer in _named_modules(module):
        if state := state_of(layer):
            if _is_wrapped(layer):
                vars(layer)["_faltung"] = replace(state, is_active=False)
            else:
                _release(layer)
    return module


def report(module: Any) -> list[LayerReport]:
    """Returns how often each accelerated layer ran, and how often and why it ran on PyTorch."""
    states = {name: state_of(layer) for name, layer in _named_modules(module)}
    return [replace(one.counts, name=name) for name, one in states.items() if one and one.is_active]


def _named_modules(module: Any) -> Any:
    if not isinstance(module, nn.Module):
        raise _arguments.mismatch("module", module, "an instance of torch.nn.Module")
    return module.named_modules()


def _methods(layer: Any) -> dict[str, Any]:
    return {
        "forward": forward_replacing(type(layer).forward),
        "__reduce_ex__": _reduce,
        "__deepcopy__": _copy_deeply,
        "_replicate_for_data_parallel": _replicate,
    }


def _bind(layer: Any) -> None:
    own, proxy = vars(layer), object.__new__(type(layer))
    object.__setattr__(proxy, "__dict__", own)
    own["_faltung_layer"] = weakref.ref(layer, partial(_detach_proxy, proxy))
    for name, function in _methods(layer).items():
        own[name] = MethodType(function, proxy)


def _detach_proxy(proxy: Any, _: object) -> None:
    """Breaks the cycle between a proxy and the `__dict__` of its layer, which has just died.

    The proxy dies too unless someone still holds one of its methods, which then goes on working.
    """
    own = vars(proxy)
    for name in _own_names(proxy):
        del own[name]


def _is_clone(layer: Any) -> bool:
    """Whether the layer's `__dict__` was copied by hand from another layer's."""
    reference = vars(layer).get("_faltung_layer")
    return reference is None or reference() is not layer


def _release(layer: Any) -> None:
    own = vars(layer)
    state = own.pop("_faltung")
    for name in _own_names(layer):
        del own[name]
    if state.own_forward is not None:
        own.setdefault("forward", state.own_forward)


def _is_wrapped(layer: Any) -> bool:
    """Whether another library has put its own `forward` around this one, which it still calls."""
    return "forward" in vars(layer) and "forward" not in _still_bound(layer)


def _still_bound(layer: Any) -> list[str]:
    return [
        name
        for name, function in _methods(layer).items()
        if getattr(vars(layer).get(name), "__globals__", None) is function.__globals__
    ]


def _own_names(layer: Any) -> list[str]:
    """Returns the names of the attributes that `_bind` made, and that nobody has replaced."""
    return _still_bound(layer) + (["_faltung_layer"] if "_faltung_layer" in vars(layer) else [])


def _reduce(proxy: Any, protocol: int) -> tuple[Any, ...]:
    """Implements `__reduce_ex__` for `pickle` and `copy`: the new layer gets its own methods."""
    layer = layer_of(proxy)
    kind: Any = type(layer)
    create, arguments, attributes, *rest = kind.__reduce_ex__(layer, protocol)
    if isinstance(attributes, dict):
        bound = _own_names(layer)
        attributes = {name: value for name, value in attributes.items() if name not in bound}
        if "_faltung" in attributes:  # Not even a shallow copy shares the counts.
            attributes["_faltung"] = copy.copy(attributes["_faltung"])
    return _rebuild, (create, arguments), attributes, *rest


def _copy_deeply(proxy: Any, memo: dict[int, Any]) -> Any:
    """Implements `__deepcopy__`.

    A parametrised layer's class copies the whole `__dict__`, and so comes upon the proxy too.
    """
    layer = layer_of(proxy)
    if id(layer) in memo:
        return memo[id(layer)]
    if not hasattr(type(layer), "__deepcopy__"):
        return copy._reconstruct(layer, memo, *_reduce(proxy, 4))  # type: ignore[attr-defined]
    duplicate = type(layer).__deepcopy__(layer, memo)
    if state_of(duplicate):
        wrapper = {"forward": duplicate.forward} if _is_wrapped(duplicate) else {}
        _bind(duplicate)
        vars(duplicate).update(wrapper)
    return duplicate


def _rebuild(create: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    layer = create(*arguments)
    vars(layer)["_faltung"] = _State()
    _bind(layer)
    return layer


def _replicate(proxy: Any) -> Any:
    layer = layer_of(proxy)
    replica = type(layer)._replicate_for_data_parallel(layer)
    _bind(replica)
    return replica
