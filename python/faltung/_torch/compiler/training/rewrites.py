"""Small changes to the graphs, before and after PyTorch's partitioner chooses what to save."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis
from torch.utils.checkpoint import CheckpointPolicy

from faltung._torch.compiler.layouts import hint
from faltung._torch.compiler.training.aten import (
    aten,
    base_of,
    is_tensor,
    is_view,
    shape_of,
    value_of,
)
from faltung._torch.compiler.training.formulas import formula_of, is_outside
from faltung._torch.compiler.training.layouts import is_pinned, order_for
from faltung._torch.compiler.training.operators import own
from faltung._torch.compiler.translation import is_supported_tensor

_ACTIVATION = 4  # The position of that argument in `conv` and in `matmul`.

# These operators give a tensor that is full of one number.
_FILLED: dict[Any, Callable[..., Any]] = {
    aten.zeros_like.default: lambda _: 0,
    aten.ones_like.default: lambda _: 1,
    aten.full_like.default: lambda _, number: number,
    aten.fill.Scalar: lambda _, number: number,
}

# A layer with so many multiply-adds for each element of its input takes about a hundred times as
# long, in its three passes, as a pass over that input.
_HEAVY_LAYER = 512


def simplify(graph: Any) -> None:
    for node in list(graph.nodes):
        if node.target in (aten.detach.default, aten.alias.default):
            node.replace_all_uses_with(node.args[0], lambda user: user.op != "output")
        elif node.target in _FILLED:
            _shrink_constant(graph, node)
    graph.eliminate_dead_code()
    for node in list(graph.nodes):
        if node.target is aten.relu.default:
            _simplify_rectifier(graph, node)


def _shrink_constant(graph: Any, node: Any) -> None:
    """Gives a loop one number in place of a tensor that is full of it."""
    number, value = _FILLED[node.target](*node.args), value_of(node)

    def is_like(other: Any) -> bool:
        is_full = is_tensor(other) and other.target not in _FILLED
        return is_full and (shape_of(other), value_of(other).dtype) == (shape_of(node), value.dtype)

    def broadcasts(user: Any) -> bool:
        formula = formula_of(user)
        return bool(formula and formula.kind == "elements" and any(map(is_like, user.args)))

    if isinstance(number, int | float) and any(map(broadcasts, node.users)):
        settings = {"dtype": value.dtype, "device": value.device}
        with graph.inserting_after(node):
            scalar = graph.call_function(aten.scalar_tensor.default, (number,), settings)
        scalar.meta = node.meta | {"val": value.new_empty(())}
        node.replace_all_uses_with(scalar, broadcasts)


def _simplify_rectifier(graph: Any, node: Any) -> None:
    """Moves a ReLU into the layer before it. Otherwise its gradient tests its input.

    That input can often be computed again from what a norm has to read anyway.
    """
    source = node.args[0]
    is_layer = source.target in (own.conv.default, own.matmul.default)
    is_alone = len(source.users) == 1 and source.meta.get("recompute") == node.meta.get("recompute")
    if is_layer and is_alone and source.args[_ACTIVATION] is None:
        source.update_arg(_ACTIVATION, "relu")
        node.replace_all_uses_with(source)
        graph.erase_node(node)
        return
    for user in list(node.users):
        if user.target is aten.le.Scalar and user.args[1] == 0:
            user.update_arg(0, source)


def recompute_before_heavy_layers(graph: Any) -> None:
    """Has a norm's result computed again for a weight gradient that takes far longer than that.

    The norm's input is saved anyway. The partitioner alone never computes again what it would then
    have to store.
    """
    for node in graph.find_nodes(op="call_function", target=own.conv_grad_weight.default):
        input, shape = node.args[1], value_of(node).shape
        if math.prod(map(hint, shape)) < _HEAVY_LAYER * hint(value_of(input).shape[1 - len(shape)]):
            continue
        chain, sources = [input], set()
        for one in chain:
            formula = formula_of(one)
            if formula is None or formula.kind != "elements" or "recompute" in one.meta:
                sources.add(one)
            else:
                operands = filter(is_tensor, one.all_input_nodes)
                chain += [o for o in operands if shape_of(o) == formula.shape and o not in chain]
        users = [user.target for source in sources for user in source.users]
        if len(sources) == 1 and aten.var_mean.correction in users:
            for one in set(chain) - sources:
                one.meta.update(recompute=CheckpointPolicy.PREFER_RECOMPUTE, ac_graph_id=0)


def protect_written_inputs(graph: Any) -> None:
    """Keeps the backward pass from computing again from an input that the forward pass writes."""
    written = {node.args[0] for node in graph.nodes if node.target is aten.copy_.default}
    for node in graph.nodes:
        is_reader = any(base_of(one) in written for one in node.all_input_nodes)
        if is_reader and node.op == "call_function" and base_of(node) is node:
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def join_range_tests(graph: Any) -> None:
    """Makes one instruction of the three by which a clamp's gradient tests its input."""
    for node in graph.find_nodes(op="call_function", target=aten.bitwise_or.Tensor):
        low, high = node.args
        is_test = low.target is aten.le.Scalar and high.target is aten.ge.Scalar
        if is_test and low.args[0] is high.args[0] and formula_of(low) and formula_of(high):
            node.target, node.args = is_outside, (*low.args, high.args[1])
            for test in (low, high):
                if not test.users:
                    graph.erase_node(test)


def merge_repeats(graph: Any) -> None:
    """Merges equal views and element-wise nodes, of which computing again makes many."""
    known: dict[Any, Any] = {}
    output = graph.output_node()
    for node in list(graph.nodes):
        is_pure = is_view(node) or formula_of(node) is not None
        if is_pure and is_tensor(node) and not is_pinned(node) and output not in node.users:
            first = known.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)


def pack_saved_masks(forward: Any, backward: Any, output_count: int) -> None:
    """Makes the truths that the backward pass needs travel as bits."""
    output = forward.output_node()
    results = list(output.args[0])
    inputs = {node.name: node for node in backward.find_nodes(op="placeholder")}
    symbols = {
        value_of(node).node.expr: torch.fx.Proxy(node)
        for node in inputs.values()
        if isinstance(value_of(node), torch.SymInt)
    }
    start = next(node for node in backward.nodes if node.op != "placeholder")
    for at, mask in enumerate(results[output_count:], output_count):
        if not (is_tensor(mask) and is_supported_tensor(value_of(mask), (torch.bool,))):
            continue
        needed = {s for size in shape_of(mask) for s in getattr(size, "free_symbols", ())}
        if mask.op == "placeholder" or mask.name not in inputs or not needed <= symbols.keys():
            continue
        results[at], order = _packed(forward, mask)
        saved = inputs[mask.name]
        with backward.inserting_before(start):
            sizes = [_size_in(symbols, size) for size in shape_of(mask)]
            unpacked = backward.call_function(own.unpack_bits.default)
        saved.replace_all_uses_with(unpacked)
        unpacked.args = saved, sizes, order
        unpacked.meta, saved.meta = saved.meta, dict(results[at].meta)
    output.args = (type(output.args[0])(results),)
    forward.eliminate_dead_code()


def _packed(graph: Any, mask: Any) -> tuple[Any, Any]:
    order = list(order_for(mask))
    if mask.target is own.unpack_bits.default:
        long = [axis for axis in order if shape_of(mask)[axis] != 1]
        if long == [axis for axis in mask.args[2] if axis in long]:
            return mask.args[0], mask.args[2]
    with graph.inserting_after(mask):
        bits = graph.call_function(own.pack_bits.default, (mask, order))
    with value_of(mask).fake_mode:
        bits.meta["val"] = own.pack_bits(value_of(mask), order)
    return bits, order


def _size_in(symbols: dict[Any, Any], size: Any) -> Any:
    if isinstance(size, int) or size.is_number:
        return int(size)
    return sympy_interp(PythonReferenceAnalysis, symbols, size).node
