"""A compiled network."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from faltung import _arguments, _calls, _tensors
from faltung._model_state import State, compile_state, state_of
from faltung._native import Model as NativeModel
from faltung._ports import Port, Shape, checked_port
from faltung._profile import Profile, measure
from faltung._stream import Stream


class Model:
    """A network, from `load` or `Graph.compile`. Any number of threads may call it at once.

    It holds a copy of its weights, passes no gradient on, and can be pickled.
    """

    _native: NativeModel
    _inputs: tuple[Port, ...]
    _outputs: tuple[Port, ...]

    def __init__(self, *_: object, **__: object) -> None:
        raise TypeError("a Model comes from faltung.load(path), or from a Graph's compile()")

    @classmethod
    def _of(cls, native: NativeModel) -> Model:
        model = cls.__new__(cls)
        model._adopt(native)
        return model

    def _adopt(self, native: NativeModel) -> None:
        self._native = native
        self._inputs = tuple(Port(*declared) for declared in native.inputs())
        self._outputs = tuple(Port(*declared) for declared in native.outputs())

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The names of the inputs, in the order in which a call takes them."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The names of the outputs, in the order in which a call returns them."""
        return self._outputs

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Runs the network on the inputs, which are given by position or by name.

        One output is an array, and several are a tuple. They are tensors if an input is.
        """
        given = _tensors.in_order(self._inputs, arrays, named)
        tensor = _tensors.tensor_among(self._inputs, given, "Model")
        results = _calls.on_callers_threads(given, self._native.run, self._usable(given))
        return _tensors.as_results(results, tensor)

    def stream(self, axis: int = -1) -> Stream:
        """Returns a stream that takes the inputs in chunks along this axis, which must be free.

        It raises ValueError, and names the node, if one needs the whole signal.
        """
        return Stream._of(self, axis, self._inputs, len(self._outputs))

    def profile(self, /, *arrays: Any, **named: Any) -> Profile:
        """Runs the network several times, and gives each fused step's algorithm and median time."""
        given = _tensors.in_order(self._inputs, arrays, named)
        profile: Profile = _calls.on_callers_threads(
            given, measure, self._native, self._usable(given)
        )
        return profile

    def with_shapes(self, shapes: Mapping[str, Shape | None]) -> Model:
        """Returns a copy whose inputs declare these shapes, which mean what they do for `load`."""
        if not isinstance(shapes, Mapping):
            raise _arguments.mismatch("shapes", shapes, "a dict from the names of inputs to shapes")
        ports = [checked_port(name, shape, None) for name, shape in shapes.items()]
        return Model._of(self._native.with_shapes([(p.name, p.shape) for p in ports]))

    @property
    def held_bytes(self) -> int:
        """The bytes of the weights, their packed forms, and the memory kept for later runs."""
        return self._native.held_bytes()

    def _usable(self, given: list[Any]) -> list[NDArray[Any]]:
        return list(map(_tensors.as_tensor, self._inputs, given))

    def __getstate__(self) -> State:
        return state_of(self._native)

    def __setstate__(self, state: State) -> None:
        self._adopt(compile_state(state))

    def __repr__(self) -> str:
        def listed(ports: tuple[Port, ...]) -> str:
            return ", ".join(
                f"{p}: {p.dtype or ''}{list(p.shape) if p.shape else ''}".rstrip(": ")
                for p in ports
            )

        return f"Model({listed(self.inputs)} -> {listed(self.outputs)})"
