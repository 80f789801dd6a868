"""Writes ATen's element-wise operators and reductions as instructions of a fused loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from faltung._torch.compiler.training.aten import aten, is_tensor, shape_of, value_of
from faltung._torch.compiler.training.loops import Window
from faltung._torch.compiler.training.memory import Order
from faltung._torch.compiler.training.operators import own
from faltung._torch.compiler.translation import Unsupported, is_supported_tensor, require
from faltung._torch.routes import FLOATS


@dataclass(frozen=True)
class Term:
    """An instruction. Its operands are terms, nodes, numbers or bits."""

    function: str
    operands: tuple[Any, ...]
    activation: str = "none"


@dataclass(frozen=True)
class Bits:
    """A mask that a loop reads."""

    node: Any
    order: Order


@dataclass(frozen=True)
class Unpooled:
    """The gradient of a max-pool's input, which a loop forms from these two nodes."""

    gradient: Any
    winners: Any


@dataclass
class Formula:
    """What a loop does for one node.

    The kind is "elements", or tells what becomes of those: "sum", "moments", "mask" or "pooled".
    """

    value: Any  # This is an operand, as a Term has them.
    shape: tuple[Any, ...]
    is_double: bool | None  # It is None if only truths take part.
    kind: str = "elements"
    axes: tuple[int, ...] = ()  # These are reduced.
    window: Window | None = None
    sizes: Any = None  # The shape as the graph computes it, if no operand has it.


def _term(function: str, activation: str = "none") -> Callable[..., Term]:
    return lambda *operands: Term(function, operands, activation)


_add, _subtract, _multiply, _divide = map(_term, ("add", "subtract", "multiply", "divide"))
_less, _less_equal = _term("less"), _term("less_equal")


def _scaled(operand: Any, factor: Any) -> Any:
    return operand if factor == 1 else _multiply(operand, factor)


def _clamp(x: Any, low: Any = None, high: Any = None) -> Term:
    if (low, high) == (0, 6):
        return Term("identity", (x,), "relu6")
    raised = x if low is None else Term("greatest", (x, low))
    return Term("least", (raised, math.inf if high is None else high))


def _power(x: Any, exponent: Any) -> Any:
    require(exponent in (1, 2, 3, 0.5, -0.5, -1, -2))
    size = {1: x, 2: _multiply(x, x), 3: Term("cube", (x,)), 0.5: Term("sqrt", (x,))}[abs(exponent)]
    return size if exponent > 0 else _divide(1, size)


def _gelu(x: Any, approximate: str = "none") -> Term:
    return Term("tanh_gelu", (x,)) if approximate == "tanh" else Term("identity", (x,), "gelu")


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: _add(a, _scaled(b, alpha)),
    "sub": lambda a, b, alpha=1: _subtract(a, _scaled(b, alpha)),
    "rsub": lambda a, b, alpha=1: _subtract(b, _scaled(a, alpha)),
    "mul": _multiply,
    "div": _divide,
    "addcmul": lambda c, a, b, value=1: Term("multiply_add", (_scaled(a, value), b, c)),
    "reciprocal": lambda x: _divide(1, x),
    "rsqrt": lambda x: _power(x, -0.5),
    "pow": _power,
    "gelu": _gelu,
    "clamp": _clamp,
    "clamp_min": _term("greatest"),
    "clamp_max": _term("least"),
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "leaky_relu": lambda x, slope=0.01: Term("prelu", (x, slope)),
    **{
        name: _term(name)
        for name in ["exp", "expm1", "log", "log1p", "sqrt", "erf", "sin", "cos", "mish"]
    },
    **{name: _term("identity", name) for name in ("silu", "hardswish", "sigmoid", "tanh")},
}

# The results of these are among their operands but for the sign, so they need no rounding.
_EXACT: dict[str, Callable[..., Any]] = {
    "relu": _term("identity", "relu"),
    "neg": _term("negate"),
    "abs": _term("abs"),
    "maximum": _term("greatest"),
    "minimum": _term("least"),
    "where": _term("select"),
    "clone": lambda x, memory_format=None: x,
}

_TESTS: dict[str, Callable[..., Any]] = {
    "lt": _less,
    "le": _less_equal,
    "gt": lambda a, b: _less(b, a),
    "ge": lambda a, b: _less_equal(b, a),
    "eq": _term("equal"),
    "ne": _term("unequal"),
}

_LOGIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("logical_and", "bitwise_and"), _multiply),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda a, b: Term("select", (a, 1, b))),
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda a: _subtract(1, a)),
}

_CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
_MAX_RANK = 12
_MAX_EXACT = 256  # Every type holds the integers up to this.


def is_outside(x: Any, low: float, high: float) -> Any:
    """The test in the gradient of a clamp, which `rewrites` makes one node."""
    return (x <= low) | (x >= high)


def needs_rounding(node: Any) -> bool:
    """Whether the node's result has 16 bits, and its formula may give more."""
    is_half = value_of(node).dtype in (torch.float16, torch.bfloat16)
    return is_half and node.target.overloadpacket.__name__ not in _EXACT


def formula_of(node: Any) -> Formula | None:
    """Returns None unless a loop can compute the node."""
    if not (isinstance(node.target, torch._ops.OpOverload) or node.target is is_outside):
        return None
    try:
        return _SPECIAL.get(node.target, _elements)(node)
    except (Unsupported, TypeError):  # The arguments are not those expected.
        return None


def _is_double(*nodes: Any) -> bool | None:
    """Returns the precision that all of these tensors have, but for truths."""
    values = [*map(value_of, nodes)]
    require(all(is_supported_tensor(value, (*FLOATS, torch.bool)) for value in values))
    require(all(value.ndim <= _MAX_RANK for value in values))
    precisions = {value.dtype == torch.float64 for value in values if value.dtype != torch.bool}
    require(len(precisions) < 2)
    return precisions.pop() if precisions else None


def is_small_integer(number: Any) -> bool:
    return isinstance(number, int | float) and abs(number) <= _MAX_EXACT and number % 1 == 0


def _operand(given: Any, dtypes: set[Any]) -> Any:
    """Returns the number that a node stands for, if a loop on these types rounds it alike."""
    require(not isinstance(given, complex))
    if getattr(given, "target", None) is aten.scalar_tensor.default:
        number, own_type = given.args[0], value_of(given).dtype
        is_alike = dtypes in ({torch.float32}, {torch.float64})
        if own_type != torch.bool and (is_small_integer(number) or is_alike):
            return number
    return given


def _elements(node: Any) -> Formula:
    require(is_tensor(node))
    name, dtype = node.target.overloadpacket.__name__, value_of(node).dtype
    dtypes = {value_of(one).dtype for one in (node, *filter(is_tensor, node.args))} - {torch.bool}
    arguments = [_operand(one, dtypes) for one in node.args]
    require("-0.0" not in map(repr, arguments))  # A loop would take it for its equal, 0.
    tensors = [*filter(is_tensor, arguments)]
    require(tensors and node.target.namespace in ("aten", "prims"))
    is_double = _is_double(node, *tensors)
    if node.target in _CASTS:
        require(dtype != torch.bool)
        return Formula(arguments[0], shape_of(node), is_double)
    if name in _LOGIC:
        require(is_double is None)
    elif name in _TESTS:  # PyTorch would first round the number, or the other tensor, to 16 bits.
        dtypes = {value_of(one).dtype for one in tensors}
        numbers = [one for one in arguments if not is_tensor(one)]
        require(
            len(dtypes) == 1 and (dtypes.pop().itemsize >= 4 or all(map(is_small_integer, numbers)))
        )
    else:
        require(dtype != torch.bool and (name in _ARITHMETIC or name in _EXACT))
    formula = _LOGIC.get(name) or _TESTS.get(name) or _EXACT.get(name) or _ARITHMETIC[name]
    return Formula(formula(*arguments, **node.kwargs), shape_of(node), is_double)


def _over(source: Any, kind: str, **more: Any) -> Formula:
    return Formula(source, shape_of(source), _is_double(source), kind, **more)


def _reduction(node: Any) -> Formula:
    source, axes = node.args[0], node.args[1] if len(node.args) > 1 else ()
    is_sum = node.target is aten.sum.dim_IntList
    require(axes and is_supported_tensor(value_of(source)) and value_of(source).ndim > 0)
    require(node.kwargs.get("dtype") is None if is_sum else node.kwargs.get("correction") == 0)
    axes = tuple(sorted(axis % value_of(source).ndim for axis in axes))
    return _over(source, "sum" if is_sum else "moments", axes=axes)


def _unpool(node: Any) -> Formula:
    gradient, winners, sizes, *window = node.args
    value = Unpooled(gradient, winners)
    return Formula(value, shape_of(node), _is_double(node), window=Window(*window), sizes=sizes)


def _unpack(node: Any) -> Formula:
    bits, sizes, order = node.args
    return Formula(Bits(bits, tuple(order)), shape_of(node), None, sizes=sizes)


_SPECIAL: dict[Any, Callable[[Any], Formula]] = {
    aten.sum.dim_IntList: _reduction,
    aten.var_mean.correction: _reduction,
    own.max_pool.default: lambda node: _over(node.args[0], "pooled", window=Window(*node.args[1:])),
    is_outside: lambda node: Formula(
        Term("outside", node.args), shape_of(node), _is_double(node.args[0])
    ),
    own.unpool.default: _unpool,
    own.pack_bits.default: lambda node: _over(node.args[0], "mask"),
    own.unpack_bits.default: _unpack,
}
