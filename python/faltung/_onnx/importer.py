"""Turns ONNX's nodes into a Graph's, which mostly are the same."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from faltung import _graph
from faltung._graph import Graph, Value
from faltung._model import Model
from faltung._onnx import constant_loops, functions, structure, tensors
from faltung._onnx.structure import label_of
from faltung._ports import Shape

_CONSTANT_TYPES: dict[str, Any] = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}

# The operand whose type an operator's result has, where that is not the first.
_TYPED_BY: dict[str, int | None] = {
    **dict.fromkeys(("CastLike", "Where", "RMSNormalization"), 1),
    **dict.fromkeys(("ArgMax", "ArgMin", "Shape", "Size")),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")),
}


def load(source: Path | bytes) -> Model:
    return _build(source).compile()


def _build(source: Path | bytes) -> Graph:
    """The file's copy of the weights goes when this returns."""
    path = source if isinstance(source, Path) else None
    return _Importer(structure.read_model(source), path).run()


def _declared_shape(port: Any) -> Shape | None:
    if not port.type.tensor_type.HasField("shape"):
        return None
    return [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param or None
        for size in port.type.tensor_type.shape.dim
    ]


class _Importer:
    def __init__(self, model: Any, path: Path | None) -> None:
        self.source, self.path = model.graph, path
        self.opset = structure.opset_of(model)
        functions.inline(model, self.opset)
        self.nodes = structure.needed_nodes(model.graph)
        self.stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self.inputs = [port for port in model.graph.input if port.name not in self.stored]
        self.used = {name for node in self.nodes for name in structure.reads_of(node)}
        self.used.update(
            name
            for node in self.nodes
            for inner in structure.inner_nodes(node)
            for name in inner.output
        )
        self.used.update(port.name for port in model.graph.output)
        # ONNX's number for the type of a tensor. It tells the halves, which are held as float32.
        self.codes = {name: tensor.data_type for name, tensor in self.stored.items()}
        self.codes.update((port.name, port.type.tensor_type.elem_type) for port in self.inputs)
        self.graph = Graph()
        self.values: dict[str, Value] = {}
        self.known: constant_loops.Known = {}  # What is constant, and is not in `stored`.

    def run(self) -> Graph:
        if missing := sorted(set(self.find_missing())):
            raise ValueError(f"it needs what Faltung does not support: {', '.join(missing)}")
        for port in self.inputs:
            dtype = tensors.TYPES[port.type.tensor_type.elem_type]
            value = self.graph.input(port.name, _declared_shape(port), dtype)
            self.values[port.name] = self.widened(value, dtype, port.name)
        self.compute_control_flow()
        for node in self.nodes:
            if not all(name in self.known for name in self.results_of(node)):
                self.add(node)
        for port in self.source.output:
            code, value = port.type.tensor_type.elem_type, self.value_of(port.name)
            if tensors.TYPES.get(code) in tensors.HALVES:
                value = self.graph.add("Cast", value, to=code, name=port.name)
            self.graph.output(port.name, value, _declared_shape(port), tensors.TYPES.get(code))
        return self.graph

    def find_missing(self) -> list[str]:
        missing = ["sparse tensors"] if self.source.sparse_initializer else []
        codes = [one.data_type for name, one in self.stored.items() if name in self.used]
        for port in self.inputs:
            if port.type.HasField("tensor_type"):
                codes.append(port.type.tensor_type.elem_type)
            else:
                missing.append(f"the input '{port.name}', which is no tensor")
        constant = set(self.stored)
        for node in self.nodes:
            codes += [one.t.data_type for one in node.attribute if one.HasField("t")]
            if is_constant := constant.issuperset(structure.reads_of(node)):
                constant.update(node.output)
            family = (node, *structure.inner_nodes(node))
            if foreign := [one for one in family if one.domain not in structure.DOMAINS]:
                missing += [f"the operator {one.domain}.{one.op_type}" for one in foreign]
            elif node.op_type == "BatchNormalization" and any(node.output[1:]):
                missing.append(f"BatchNormalization '{label_of(node)}' in training mode")
            elif node.op_type == "Constant":
                names = {one.name for one in node.attribute} - {"value", *_CONSTANT_TYPES}
                missing += [f"Constant's attribute {name}" for name in names]
            elif not (is_constant and node.op_type in constant_loops.OPERATORS):
                attributes = self.attributes_of(node, with_tensors=False)
                missing += _graph.missing(node.op_type, len(self.results_of(node)), attributes)
        return missing + [
            f"the type {tensors.type_name(c)}" for c in codes if c not in tensors.TYPES
        ]

    def results_of(self, node: Any) -> list[str]:
        """Without the optional ones at the end that nothing reads."""
        names = list(node.output)
        while node.op_type != "Split" and len(names) > 1 and names[-1] not in self.used:
            names.pop()
        return names

    def attributes_of(self, node: Any, with_tensors: bool = True) -> dict[str, Any]:
        def plain(one: Any) -> Any:
            if one.type == onnx.AttributeProto.TENSOR and with_tensors:
                return tensors.read(one.t, self.path)
            if one.type == onnx.AttributeProto.STRING:
                return one.s.decode(errors="replace")
            numeric = ("INT", "INTS", "FLOAT", "FLOATS")
            is_numeric = onnx.AttributeProto.AttributeType.Name(one.type) in numeric
            return onnx.helper.get_attribute_value(one) if is_numeric else "value of another kind"

        return {one.name: plain(one) for one in node.attribute}

    def code_of(self, node: Any) -> int:
        """The type of its first result. Only that of a half is sure to be told; 0 is unknown."""
        for one in node.attribute:
            if one.name in ("to", "value"):
                return int(one.i or one.t.data_type)
        at = _TYPED_BY.get(node.op_type, 0)
        return 0 if at is None or at >= len(node.input) else self.codes.get(node.input[at], 0)

    def widened(self, value: Value, dtype: str | None, name: str) -> Value:
        if dtype not in tensors.HALVES:
            return value
        return self.graph.add("Cast", value, to=onnx.TensorProto.FLOAT, name=name)

    def value_of(self, name: str) -> Value:
        if name not in self.values:
            array = (
                self.known[name]
                if name in self.known
                else tensors.read(self.stored[name], self.path)
            )
            if not isinstance(array, np.ndarray | np.generic):
                raise ValueError(f"'{name}' is a sequence, where a tensor is needed")
            self.values[name] = self.graph.constant(array)
        return self.values[name]

    def add(self, node: Any) -> None:
        op, name, results = node.op_type, label_of(node), self.results_of(node)
        attributes, code = self.attributes_of(node), self.code_of(node)
        self.codes.update(dict.fromkeys(results if op == "Split" else results[:1], code))
        if op == "Constant":
            if len(attributes) != 1 or len(results) != 1:
                raise ValueError(f"Constant '{name}' must have one value and one result")
            ((kind, value),) = attributes.items()
            self.known[results[0]] = np.asarray(value, _CONSTANT_TYPES.get(kind))
            return
        operands = [self.value_of(one) if one else None for one in node.input]
        if op == "CastLike" and tensors.TYPES.get(code) in tensors.HALVES:
            op, operands, attributes = "Cast", operands[:1], {"to": code}
        if op in ("Softmax", "LogSoftmax") and self.opset < 13 and attributes.get("axis") != -1:
            # It then took all axes from `axis` on as one.
            rows = self.graph.add("Flatten", *operands, axis=attributes.get("axis", 1), name=name)
            shares, sizes = self.graph.add(op, rows, name=name), self.graph.add("Shape", *operands)
            made = [self.graph.add("Reshape", shares, sizes, allowzero=1, name=name)]
        else:
            made = self.graph.add_many(op, len(results), *operands, name=name, **attributes)
        if op == "Cast":
            made = [self.widened(made[0], tensors.TYPES.get(code), name)]
        self.values.update(zip(results, made, strict=True))

    def compute_control_flow(self) -> None:
        """Puts the results of constant loops, and of all that they read, into `known`."""
        wanted: set[str] = set()
        early: list[Any] = []
        for node in reversed(self.nodes):
            if node.op_type in constant_loops.OPERATORS or wanted.intersection(node.output):
                wanted.update(structure.reads_of(node))
                early.insert(0, node)
        for name in wanted & self.stored.keys():
            self.known[name] = tensors.read(self.stored[name], self.path)
        interpreter = constant_loops.Interpreter(
            self.compute, partial(tensors.read, path=self.path)
        )
        for node in early:
            interpreter.run(node, self.known)

    def compute(self, node: Any, known: constant_loops.Known) -> None:
        """In a graph of its own, and only once its results are known to be small."""
        outer = self.graph, self.values, self.known
        self.graph, self.values, self.known = Graph(), {}, known
        self.add(node)
        if node.op_type != "Constant":
            names = list(filter(None, self.results_of(node)))
            sizes = (self.graph.add("Size", self.values[name]) for name in names)
            self.graph.output("", self.graph.add("Sum", *sizes))
            constant_loops.check_size(self.graph.compile()())
            for name in names:
                self.graph.output(name, self.values[name])
            known.update(zip(names, self.graph.compile()()[1:], strict=True))
        self.graph, self.values, self.known = outer
