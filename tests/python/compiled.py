"""Compares a compiled training step with eager PyTorch in float64."""

import copy

import torch
from torch.utils._pytree import tree_leaves

TOLERANCES = {torch.float32: 2e-4, torch.float64: 1e-10}


def fast(model, **keywords):
    return torch.compile(model, backend="faltung", **keywords)


def step(function, *inputs):
    """Runs forward and backward, and returns the results and the inputs' gradients."""
    inputs = [one.detach().clone().requires_grad_(one.is_floating_point()) for one in inputs]
    results = tree_leaves(function(*inputs))
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(one.shape, generator=generator).to(one.dtype) for one in results]
    sum((one * weight).sum() for one, weight in zip(results, weights, strict=True)).backward()
    return [*(one.detach() for one in results), *(one.grad for one in inputs)]


def state_of(model):
    return [*(one.grad for one in model.parameters()), *model.buffers()]


def assert_alike(found, expected, tolerance):
    # A gradient that is 0 but for rounding, as a bias's before a norm, is measured by the others.
    floor = max(float(one.abs().max()) for one in expected if one is not None and one.numel())
    for at, (one, other) in enumerate(zip(found, expected, strict=True)):
        assert (one is None) == (other is None), at
        if one is not None:
            scale = float(other.abs().max()) + floor / 100 if other.numel() else 0
            torch.testing.assert_close(
                one.double(),
                other.double(),
                rtol=0,
                atol=tolerance * scale,
                msg=f"{at}: {{}}".format,
            )


def widened(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


def check_function(function, *inputs, **keywords):
    found = step(fast(function, fullgraph=True, **keywords), *inputs)
    assert found[0].dtype == inputs[0].dtype
    assert_alike(found, step(function, *map(widened, inputs)), TOLERANCES[inputs[0].dtype])


def check_model(model, *batches, **keywords):
    """Takes a step on each batch, and lets the gradients add up."""
    twin, compiled = copy.deepcopy(model).double(), fast(model, **keywords)
    for x in batches:
        found, expected = step(compiled, x), step(twin, widened(x))
        assert_alike(found + state_of(model), expected + state_of(twin), TOLERANCES[x.dtype])
