"""A compiled network."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung import _arrays, _calls, _native, _tensors
from faltung._profile import Profile, measure

Shape: TypeAlias = Sequence[int | str | None]


class Port(str):
    """The name of a model's input or output. It is a string that also has these attributes.

    Attributes:
        dtype: Such as "float32", or None if it is not declared.
        shape: Likewise. None or a name stands for a size that each call chooses.
    """

    dtype: str | None
    shape: tuple[int | str | None, ...] | None

    def __new__(cls, name: str, dtype: str | None = None, shape: Shape | None = None) -> Port:
        port = super().__new__(cls, name)
        port.dtype, port.shape = dtype, None if shape is None else tuple(shape)
        return port

    @property
    def name(self) -> str:
        """As a plain string."""
        return str(self)


def sizes_of(port: Port) -> list[int] | None:
    """With -1 for those that are free."""
    if port.shape is None:
        return None
    return [-1 if isinstance(size, str | None) else size for size in port.shape]


class Model:
    """A network, from `load` or `Graph.compile`. Any number of threads may call it at once.

    It holds a copy of its weights, passes no gradient on, and can be pickled.
    """

    _native: _native.Model
    _inputs: tuple[Port, ...]
    _outputs: tuple[Port, ...]

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("a Model comes from faltung.load(path), or from a Graph's compile()")

    @classmethod
    def _of(cls, native: Any, inputs: Sequence[Port], outputs: Sequence[Port]) -> Model:
        model = cls.__new__(cls)
        model._native, model._inputs, model._outputs = native, tuple(inputs), tuple(outputs)
        return model

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Their names, in the order in which a call takes them."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """Their names, in the order in which a call returns them."""
        return self._outputs

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Takes the inputs by position or by name.

        One output is an array, and several are a tuple. They are tensors if an input is.
        """
        given = self._in_order(arrays, named)
        for name, array in zip(self._inputs, given, strict=True):
            if _arrays.wants_gradient(array):
                raise _arrays.gradient_error(name, "which a Model does not pass on")
        leader = next(filter(_arrays.is_tensor, given), None)
        results = _calls.among(given, self._native.run, self._usable(given))
        if leader is not None:
            results = [_arrays.deliver(result, leader, None) for result in results]
        elif any(result.dtype is _native.BFLOAT16 for result in results):
            results = [
                _arrays.readable(one).copy() if one.dtype is _native.BFLOAT16 else one
                for one in results
            ]
        return results[0] if len(results) == 1 else tuple(results)

    def profile(self, /, *arrays: Any, **named: Any) -> Profile:
        """Runs it several times, and gives each fused step's algorithm and median time."""
        given = self._in_order(arrays, named)
        profile: Profile = _calls.among(given, measure, self._native, self._usable(given))
        return profile

    def with_shapes(self, shapes: Mapping[str, Shape | None]) -> Model:
        """A copy whose inputs declare these shapes, which are as those of `load`."""
        from faltung._shapes import redeclare

        return redeclare(self, shapes)

    @property
    def held_bytes(self) -> int:
        """Its weights, their packed forms, and the memory that it keeps for later runs."""
        return self._native.held_bytes()

    def _in_order(self, arrays: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        rest = self._inputs[len(arrays) :]
        if len(arrays) > len(self._inputs) or named.keys() != set(rest):
            given = f"{len(arrays)} by position" + "".join(f", '{name}'" for name in named)
            raise TypeError(f"the model takes the inputs {list(self.inputs)}; it got {given}")
        return [*arrays, *(named[name] for name in rest)]

    def _usable(self, given: list[Any]) -> list[NDArray[Any]]:
        return list(map(_tensors.as_tensor, self._inputs, given))

    # Only operators and weights are stored: the packed forms belong to one kind of CPU. Every
    # later release must read this state.
    def __getstate__(self) -> dict[str, Any]:
        inputs, constants, nodes, outputs = self._native.contents()
        constants, views = _as_dense_arrays(constants)
        return {
            "inputs": _described(self._inputs, inputs),
            "constants": constants,
            "nodes": views + nodes,
            "outputs": _described(self._outputs, outputs),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        from faltung._graph import rebuild

        vars(self).update(vars(rebuild(**state).compile()))

    def __repr__(self) -> str:
        def listed(ports: tuple[Port, ...]) -> str:
            return ", ".join(
                f"{p}: {p.dtype or ''}{list(p.shape) if p.shape else ''}".rstrip(": ")
                for p in ports
            )

        return f"Model({listed(self.inputs)} -> {listed(self.outputs)})"


def _described(ports: tuple[Port, ...], numbers: list[int]) -> list[tuple[Any, ...]]:
    return [(at, p.name, p.shape, p.dtype) for at, p in zip(numbers, ports, strict=True)]


def _as_dense_arrays(constants: dict[int, Any]) -> tuple[dict[int, Any], list[tuple[Any, ...]]]:
    """Returns dense arrays, and the nodes that make the other constants as views of those.

    A pickle drops an array's strides, and a weight's strides decide the order of a sum.
    """
    dense, nodes = {}, []
    unused = itertools.count(-2, -1)  # -1 stands for an operand that is left out.
    for number, array in constants.items():
        if array.flags.c_contiguous:
            dense[number] = array
            continue
        stored, turned, sizes = itertools.islice(unused, 3)
        once = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        order = np.argsort(-np.abs(once.strides), kind="stable")
        dense[stored], dense[sizes] = once.transpose(order), np.array(array.shape, np.int64)
        nodes.append(("Transpose", "", [stored], [turned], {"perm": np.argsort(order).tolist()}))
        nodes.append(("Expand", "", [turned, sizes], [number], {}))
    return dense, nodes
