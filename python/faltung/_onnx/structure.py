"""Reads a file, and checks what holds for the graph as a whole."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

OLDEST_OPSET = 11
DOMAINS = ("", "ai.onnx")  # Both mean ONNX's own operators.
_MOST_FILE_BYTES = 2 << 30  # Protobuf's limit.
_ARCHIVE = b"PK\x03\x04"  # How a zip file starts.


def read_model(source: Path | bytes) -> Any:
    """Without its external data."""
    if (source.stat().st_size if isinstance(source, Path) else len(source)) > _MOST_FILE_BYTES:
        raise ValueError("the file is past the limit of 2 GiB; larger weights need external data")
    model, data = onnx.ModelProto(), source.read_bytes() if isinstance(source, Path) else source
    if data.startswith(_ARCHIVE):
        raise ValueError(
            "the file is an archive, as torch.save writes, and not an ONNX model; "
            "torch.onnx.export writes one"
        )
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise ValueError("the file is truncated, damaged, or not an ONNX model") from None
    if not model.graph.output or not model.opset_import:
        raise ValueError(
            "the file is truncated or not an ONNX model: it has no outputs or no opset"
        )
    _check_text(model)
    return model


def _check_text(model: Any) -> None:
    """Protobuf gives bytes where a name is not UTF-8."""
    graph = model.graph
    names = [
        one.name for one in (*graph.input, *graph.output, *graph.initializer, *model.functions)
    ]
    for node in (node for body in (graph, *model.functions) for node in all_nodes(body)):
        names += (
            node.name,
            node.op_type,
            *node.input,
            *node.output,
            *(a.name for a in node.attribute),
        )
    if not all(isinstance(name, str) for name in names):
        raise ValueError("the file is damaged: a name in it is not text")


def _bodies(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def inner_nodes(node: Any) -> Iterator[Any]:
    for body in _bodies(node):
        yield from all_nodes(body)


def all_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        yield from inner_nodes(node)


def version_in(body: Any) -> int | None:
    """The opset of ONNX's own operators that a model or a function imports."""
    return max((one.version for one in body.opset_import if one.domain in DOMAINS), default=None)


def opset_of(model: Any) -> int:
    """A model that only calls its functions may leave the opset to them."""
    versions = (version_in(body) for body in (model, *model.functions))
    newest = onnx.defs.onnx_opset_version()
    version: int = next((one for one in versions if one is not None), newest)
    if not OLDEST_OPSET <= version <= newest:
        raise ValueError(f"its opset is {version}; it must be from {OLDEST_OPSET} to {newest}")
    return version


def reads_of(node: Any) -> list[str]:
    """Its operands, and what its bodies take from the graph around them."""
    names = [name for name in node.input if name]
    for body in _bodies(node):
        own = {one.name for one in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        names += [name for inner in body.node for name in reads_of(inner) if name not in own]
    return names


def needed_nodes(graph: Any) -> list[Any]:
    """Those that an output depends on, in an order in which they can run."""
    given = {one.name for one in (*graph.input, *graph.initializer)}
    given.update(sparse.values.name for sparse in graph.sparse_initializer)
    writers: dict[str, int] = {}
    for number, node in enumerate(graph.node):
        for name in filter(None, node.output):
            if name in writers or name in given:
                raise ValueError(f"the tensor '{name}' is written twice")
            writers[name] = number

    waits: dict[int, set[int]] = {}
    readers = defaultdict(list)
    wanted = [output.name for output in graph.output]
    while wanted:
        if (name := wanted.pop()) in given or writers.get(name) in waits:
            continue
        if name not in writers:
            raise ValueError(f"nothing gives the tensor '{name}'")
        wanted += (reads := reads_of(graph.node[writers[name]]))
        waits[writers[name]] = {writers[read] for read in reads if read in writers}
        for writer in waits[writers[name]]:
            readers[writer].append(writers[name])

    ready, order = sorted(number for number, others in waits.items() if not others), []
    while ready:
        order.append(number := heapq.heappop(ready))
        del waits[number]
        for reader in readers[number]:
            waits[reader].remove(number)
            if not waits[reader]:
                heapq.heappush(ready, reader)
    if waits:
        stuck = graph.node[min(waits)]
        raise ValueError(f"the graph has a cycle, at or before {stuck.op_type} '{label_of(stuck)}'")
    return [graph.node[number] for number in order]


def label_of(node: Any) -> str:
    return str(node.name or next(iter(node.output), ""))
