"""The converters of views, slices, padding and concatenation."""

from __future__ import annotations

import sys
from typing import Any

from faltung._graph import Value
from faltung._torch.compiler.translation import Builder, Tensor, converts, require


def _listed(arguments: tuple[Any, ...]) -> list[Any]:
    """Returns sizes or axes as a list, whether they were passed one by one or as one list."""
    return list(
        arguments[0]
        if len(arguments) == 1 and isinstance(arguments[0], list | tuple)
        else arguments
    )


@converts("contiguous clone detach float", views=True)
def _same(b: Builder, input: Tensor, memory_format: Any = None) -> Any:
    return input


@converts("view reshape", views=True)
def _reshape(b: Builder, input: Tensor, *shape: Any) -> Any:
    return b("Reshape", input, b.sizes(_listed(shape)), allowzero=1)


@converts("flatten", views=True)
def _flatten(b: Builder, input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Any:
    require(input.rank > 0)
    start, end = start_dim % input.rank, end_dim % input.rank + 1
    middle = b("ReduceProd", b("Shape", input, start=start, end=end))
    shape = b("Concat", b("Shape", input, end=start), middle, b("Shape", input, start=end), axis=0)
    return b("Reshape", input, shape, allowzero=1)


@converts("permute", views=True)
def _permute(b: Builder, input: Tensor, *dims: Any) -> Any:
    return b("Transpose", input, perm=_listed(dims))


@converts("transpose", views=True)
def _transpose(b: Builder, input: Tensor, dim0: int, dim1: int) -> Any:
    require(input.rank > 0)
    axes = list(range(input.rank))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return b("Transpose", input, perm=axes)


@converts("t", views=True)
def _t(b: Builder, input: Tensor) -> Any:
    return b("Transpose", input)


@converts("unsqueeze", views=True)
def _unsqueeze(b: Builder, input: Tensor, dim: int) -> Any:
    return b("Unsqueeze", input, axes=[dim])


@converts("squeeze", views=True)
def _squeeze(b: Builder, input: Tensor, dim: Any = None) -> Any:
    if b.result.ndim == input.rank:
        return input
    require(dim is None or isinstance(dim, int))
    return b("Squeeze", input, axes=None if dim is None else [dim])


@converts("expand", views=True)
def _expand(b: Builder, input: Tensor, *sizes: Any) -> Any:
    return b("Expand", input, b.sizes([1 if size == -1 else size for size in _listed(sizes)]))


@converts("expand_as", views=True)
def _expand_as(b: Builder, input: Tensor, other: Tensor) -> Any:
    return b("Expand", input, b("Shape", other))


@converts("cat concat")
def _cat(b: Builder, tensors: Any, dim: int = 0) -> Any:
    require(len({tensor.rank for tensor in tensors}) == 1)
    return b("Concat", *tensors, axis=dim)


@converts("stack")
def _stack(b: Builder, tensors: Any, dim: int = 0) -> Any:
    return b("Concat", *(b("Unsqueeze", tensor, axes=[dim]) for tensor in tensors), axis=dim)


@converts("chunk", views=True)
def _chunk(b: Builder, input: Tensor, chunks: int, dim: int = 0) -> Any:
    require(len(b.result) == chunks)
    return b.many("Split", chunks, input, axis=dim)


@converts("split", views=True)
def _split(b: Builder, tensor: Tensor, sizes: Any, dim: int = 0) -> Any:
    parts = sizes if isinstance(sizes, list | tuple) else [part.shape[dim] for part in b.result]
    return b.many("Split", len(parts), tensor, b.sizes(parts), axis=dim)


@converts("pad")
def _pad(b: Builder, input: Tensor, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    require(isinstance(value, int | float | None))
    require(mode == "constant" or all(isinstance(one, int) and one >= 0 for one in pad))
    axes = b.sizes([-1 - at for at in range(len(pad) // 2)])
    return b("Pad", input, b.sizes([*pad[::2], *pad[1::2]]), value, axes, mode=modes[mode])


@converts("getitem", views=True)
def _getitem(b: Builder, input: Any, index: Any) -> Any:
    if isinstance(input, list):
        require(isinstance(index, int))
        return input[index]
    entries = list(index) if isinstance(index, tuple) else [index]
    result, axis = input, 0
    for entry in entries:
        if entry is Ellipsis:
            axis += input.rank - sum(one is not None and one is not Ellipsis for one in entries)
        elif type(entry) is int or isinstance(entry, Value):
            result = b("Gather", result, b("Squeeze", b.sizes([entry])), axis=axis)
        elif entry is None:
            result, axis = b("Unsqueeze", result, axes=[axis]), axis + 1
        else:
            require(isinstance(entry, slice))
            end = sys.maxsize if entry.stop is None else entry.stop
            numbers = (entry.start or 0, end, axis, entry.step or 1)
            result, axis = b("Slice", result, *(b.sizes([one]) for one in numbers)), axis + 1
    return result
