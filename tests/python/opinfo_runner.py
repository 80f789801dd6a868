"""Puts PyTorch's OpInfo samples through what Faltung takes over, and prints a report in JSON.

Importing the OpInfos freezes the flags of torch.backends, so this runs in a process of its own.
"""

import json
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import faltung.torch
from faltung._torch import kernels
from faltung._torch.compiler import backend, partitions, subgraph, translation

PRODUCTS = ("linear", "matmul", "__rmatmul__", "mm", "bmm", "addmm", "baddbmm")


def short_name(op):
    return op.name.rpartition(".")[2]


def calls_of(op):
    torch.manual_seed(0)
    for sample in op.sample_inputs("cpu", torch.float32):
        yield (sample.input, *sample.args), sample.kwargs


def describe(op, arguments, keywords):
    return (
        f"{op.name}{tree_map_only(torch.Tensor, lambda t: tuple(t.shape), (arguments, keywords))}"
    )


def differ(found, expected, **options):
    try:
        torch.testing.assert_close(found, expected, equal_nan=True, **options)
    except AssertionError as error:
        return str(error)[:200]
    return None


def steps_of(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def through_the_back_end():
    """Gives the faults, and the number of subgraphs that the engine ran for each operator."""
    partitions._HEAVY_OPERATORS = ("",)  # Any partition will do.
    ran, forward = [], subgraph.Subgraph.forward
    subgraph.Subgraph.forward = lambda *arguments: ran.append(1) or forward(*arguments)
    warnings.filterwarnings("error", "Faltung left")
    faults, counts = [], {}
    for op in op_db:
        is_random = "dropout" in op.name or op.name.startswith(("rand", "empty"))
        is_other = op.name.startswith(("masked.", "sparse.", "special.", "linalg.", "_refs"))
        if short_name(op) not in translation._converters or is_random or is_other:
            continue
        if not op.supports_dtype(torch.float32, "cpu"):
            continue
        calls, function = list(calls_of(op)), op.op

        def run_all(calls, function=function):
            results = [function(*arguments, **keywords) for arguments, keywords in calls]
            # A view that leaves the graph would stay with PyTorch.
            return [[one * 1 for one in tree_leaves(r) if torch.is_tensor(one)] for r in results]

        ran.clear()
        torch.compiler.reset()
        copies = tree_map_only(torch.Tensor, torch.clone, [calls, calls])
        found = torch.compile(run_all, backend=backend.compile_graph, dynamic=False)(copies[0])
        for call, ours, theirs in zip(calls, found, run_all(copies[1]), strict=True):
            if fault := differ(ours, theirs, rtol=2e-4, atol=2e-4):
                faults.append(f"{describe(op, *call)}: {fault}")
            elif list(map(steps_of, ours)) != list(map(steps_of, theirs)):
                faults.append(f"{describe(op, *call)}: the strides differ")
        counts[short_name(op)] = counts.get(short_name(op), 0) + len(ran)
    return faults, counts


def when_enabled():
    """Gives the faults, and the number of products that Faltung computed for each operator."""
    ran, call = [], kernels.on_torch_threads
    kernels.on_torch_threads = lambda *arguments: ran.append(1) or call(*arguments)
    faults, counts = [], {}
    for op in op_db:
        if op.name.removeprefix("nn.functional.") not in PRODUCTS:
            continue
        ran.clear()
        for arguments, keywords in calls_of(op):
            for is_autocast in (False, True):
                with torch.autocast("cpu", enabled=is_autocast):
                    expected = op.op(*arguments, **keywords)
                    with faltung.torch.enabled():
                        found = op.op(*arguments, **keywords)
                largest = float(expected.abs().max()) if expected.numel() else 0
                atol = largest * (2e-2 if is_autocast else 1e-5)
                if fault := differ(found, expected, rtol=0, atol=atol):
                    faults.append(f"{describe(op, arguments, keywords)}: {fault}")
        counts[short_name(op)] = counts.get(short_name(op), 0) + len(ran)
    return faults, counts


if __name__ == "__main__":
    with torch.no_grad():
        print(json.dumps({"enabled": when_enabled(), "compile": through_the_back_end()}))
