"""Compiles a graph that trains into a forward and a backward function.

    Dynamo's graph -> substitutes -> AOTAutograd, with decompositions -> one joint graph
      -> rewrites, layouts -> PyTorch's partitioner, which chooses what to save
      -> for each half: fusion -> lowering

Nothing depends on the sizes, so a graph with symbolic ones is compiled once for all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext

from faltung._torch.compiler.training import decompositions, rewrites
from faltung._torch.compiler.training.frozen import hide_subgraphs
from faltung._torch.compiler.training.layouts import choose_layouts
from faltung._torch.compiler.training.lowering import Lowering
from faltung._torch.compiler.training.substitutes import substitute_calls

Report = Callable[[str, Sequence[str]], None]


def compile_step(module: Any, example_inputs: Sequence[Any], report: Report) -> Callable[..., Any]:
    """Returns the forward function. `report` is told what was made, and what was left."""
    subgraphs = hide_subgraphs(module)
    substitute_calls(module)
    backend = aot_autograd(
        fw_compiler=partial(_compile, report, subgraphs, "forward"),
        bw_compiler=partial(_compile, report, subgraphs, "backward"),
        inference_compiler=partial(_compile_without_gradients, report, subgraphs),
        partition_fn=_partition,
        decompositions=decompositions.TABLE,
        keep_inference_input_mutations=True,
    )
    # Merging equal nodes would lose the layouts of some.
    with config.patch(cse=False):
        compiled: Callable[..., Any] = backend(module, example_inputs)
    return compiled


def _partition(joint: Any, inputs: Any, *, num_fwd_outputs: int, **more: Any) -> tuple[Any, Any]:
    rewrites.simplify(joint.graph)
    rewrites.protect_written_inputs(joint.graph)
    rewrites.recompute_before_heavy_layers(joint.graph)
    choose_layouts(joint.graph)
    forward, backward = min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **more
    )
    rewrites.pack_saved_masks(forward.graph, backward.graph, num_fwd_outputs)
    forward.recompile()
    backward.recompile()
    return forward, backward


def _compile_without_gradients(
    report: Report, kept: Any, module: Any, inputs: Any
) -> Callable[..., Any]:
    rewrites.simplify(module.graph)
    choose_layouts(module.graph)
    return _compile(report, kept, "forward", module, inputs)


def _check_backward(arguments: Sequence[Any]) -> None:
    advice = "use faltung.torch.accelerate on a model that is not compiled"
    # AOTAutograd refuses most second derivatives itself. It would take the others for zero.
    if torch.is_grad_enabled():
        raise RuntimeError(f"torch.compile does not support double backward; {advice}")
    if not all(torch._C._has_storage(one) for one in arguments if isinstance(one, torch.Tensor)):
        raise RuntimeError(f"the back end 'faltung' does not take batched gradients; {advice}")


def _compile(report: Report, kept: Any, half: str, module: Any, _: Any) -> Callable[..., Any]:
    """Returns the function of one half of a step, which keeps `kept` alive."""
    if half == "forward":
        # Nothing writes over a saved tensor, so any backward pass may retain the graph.
        TracingContext.get().fw_metadata.bw_donated_idxs = []
    rewrites.merge_repeats(module.graph)
    rewrites.join_range_tests(module.graph)
    lowering = Lowering(module, half == "backward")
    count, function = lowering.loop_count, lowering.function
    report(f"a {half} pass with {count} fused loop{'s' * (count != 1)}", lowering.left)

    def run(arguments: list[Any]) -> Any:
        if half == "backward":
            _check_backward(arguments)
        return function(arguments)

    vars(run).update(_boxed_call=True, kept=kept)
    return run
