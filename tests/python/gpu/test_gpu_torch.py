"""Autograd, accelerated models, autocast and the compiler."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from gpu_support import (
    assert_matches,
    conv_oracle,
    exact,
    expected_conv,
    never_waiting,
    put,
    random,
    short_name,
    weights,
)
from torch import nn

import emulated
import faltung
from faltung._torch import forwards
from faltung._torch_interop import cuda
from faltung.torch import accelerate, enabled, report


@pytest.fixture
def calls(monkeypatch):
    """The name of each entry that has run on the GPU, with the options that it had."""
    seen, call = [], cuda.call

    def spy(entry, arrays, settings):
        def noting(*arguments):
            seen.append((entry.__name__, faltung.info()))
            return entry(*arguments)

        return call(noting, arrays, settings)

    monkeypatch.setattr(cuda, "call", spy)
    return seen


@pytest.fixture
def model(monkeypatch):
    """Its activations are smooth, so that rounding cannot flip a gradient."""
    monkeypatch.setattr(forwards, "_MIN_GPU_PRODUCT", 0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
        nn.SiLU(inplace=True),
        nn.Conv2d(8, 8, 3, stride=2, groups=8),
        nn.ConvTranspose2d(8, 8, 4, stride=2),
        nn.Tanh(),
        nn.Conv2d(8, 4, 1),
        nn.Flatten(),
        nn.Linear(256, 10),
    ).cuda()


def in_float64(model):
    return copy.deepcopy(model).cpu().double()


@pytest.mark.parametrize("activation", [None, "tanh", "gelu"])
@pytest.mark.parametrize(
    "make_bias",
    [lambda: random(8), lambda: put(0.5), lambda: put(0.5, torch.float64), lambda: put(0.5).cpu()],
    ids=["vector", "0-d", "0-d float64", "0-d on the cpu"],
)
def test_gradients_flow_through_a_convolution(make_bias, activation):
    leaves = [random(2, 8, 6, 6), weights(8, 8, 3, 3), make_bias(), random(8, 4, 4)]
    twins = [exact(one).requires_grad_() for one in leaves]
    x, w, b, r = (one.requires_grad_() for one in leaves)
    g = random(2, 8, 4, 4, seed=2)
    faltung.conv2d(x, w, b, residual=r, activation=activation).backward(g)
    conv_oracle(*twins[:3], residual=twins[3], activation=activation).backward(exact(g))
    for leaf, twin in zip(leaves, twins, strict=True):
        assert_matches(leaf.grad.cuda(), twin.grad, tolerance=1e-4)


def test_second_derivatives():
    def curvature(conv, multiply, x, w, m):
        y = multiply(conv(x.requires_grad_(), w.requires_grad_()), m).square().sum()
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), w)[0]

    operands = random(2, 4, 10), weights(6, 4, 3), random(8, 5)
    expected = curvature(F.conv1d, torch.matmul, *map(exact, operands))
    assert_matches(curvature(faltung.conv1d, faltung.matmul, *operands), expected)


def test_a_backward_pass_on_another_thread_has_the_options_of_its_forward_pass(calls):
    x, w = random(2, 8, 6, 6).requires_grad_(), weights(8, 8, 3, 3).requires_grad_()
    with faltung.options(accuracy="strict", workspace_limit=12345):
        loss = faltung.conv2d(x, w).sum()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(loss.backward).result()
    assert [name for name, _ in calls] == ["conv", "grad_input", "grad_weight"]
    assert {(info.accuracy, info.workspace_limit) for _, info in calls} == {("strict", 12345)}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_an_accelerated_model_trains(model, layout, calls):
    twin, x = in_float64(model), random(4, 3, 8, 8).contiguous(memory_format=layout)
    accelerate(model.to(memory_format=layout))
    for network, input in ((model, x), (twin, exact(x))):
        for _ in range(2):
            network.zero_grad()
            network(input).square().mean().backward()
            with torch.no_grad():
                for parameter in network.parameters():
                    parameter -= 0.1 * parameter.grad
    for found, expected in zip(model.parameters(), twin.parameters(), strict=True):
        assert_matches(found.grad, expected.grad, tolerance=1e-4)
    assert [(one.calls, one.fallbacks, one.too_small) for one in report(model)] == [(2, 0, 0)] * 5
    assert {name for name, _ in calls} >= {"conv", "matmul", "grad_input", "grad_weight"}
    assert model[:6](x).is_contiguous(memory_format=layout)


def test_a_training_step_never_waits(model):
    x = random(4, 3, 8, 8)
    accelerate(model)
    for _ in range(2):  # The second adds to the gradients, with kernels that are yet to be loaded.
        model(x).sum().backward()
    with never_waiting():
        model(x).sum().backward()


def test_a_graph_replays_an_accelerated_layer():
    layer, x = accelerate(nn.Conv2d(8, 8, 3).cuda()), random(2, 8, 6, 6)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        layer(x)
        with torch.cuda.graph(graph):
            y = layer(x)
        layer.weight.mul_(2)
    graph.replay()
    assert_matches(y, expected_conv(x, layer.weight, layer.bias))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=short_name)
def test_autocast(model, dtype):
    twin, x = in_float64(model), random(4, 3, 8, 8)
    accelerate(model)
    with torch.autocast("cpu", dtype):
        assert model[0](x).dtype == torch.float32
    with torch.autocast("cuda", dtype):
        y = model(x)
    assert y.dtype == dtype
    y.float().square().sum().backward()
    expected, tolerance = twin(exact(x)), 4 * torch.finfo(dtype).eps
    expected.square().sum().backward()
    assert_matches(y, expected.detach(), tolerance=tolerance)
    assert_matches(model[0].weight.grad, twin[0].weight.grad, tolerance=tolerance)
    assert not any(one.fallbacks for one in report(model))


@pytest.mark.parametrize(
    "switch",
    [torch._C._set_deterministic_algorithms, torch._C._set_cudnn_deterministic],
    ids=["use_deterministic_algorithms", "cudnn.deterministic"],
)
def test_determinism_makes_calls_strict(switch):
    seen = []
    x, w = random(8, 16, 12, 12), weights(16, 16, 3, 3).requires_grad_()
    switch(True)
    try:
        with faltung.options(accuracy="fast"):
            cuda.call(lambda *_: seen.append(faltung.info().accuracy), (x, *[None] * 4), None)
            slopes = [torch.autograd.grad(faltung.conv2d(x, w).sum(), w)[0] for _ in range(3)]
    finally:
        switch(False)
    assert seen == ["strict"]
    assert all(torch.equal(slope, slopes[0]) for slope in slopes)


def test_what_stays_with_pytorch_is_reported():
    layers = accelerate(nn.ModuleList([nn.Conv1d(4, 4, 3).double(), nn.Linear(9, 4)]).cuda())
    x = random(2, 4, 9)
    layers[0](x.double()), layers[1](x)
    conv, linear = report(layers)
    assert (conv.fallbacks, conv.reason) == (
        1,
        "Faltung does not compute in torch.float64 on a GPU",
    )
    assert (linear.fallbacks, linear.too_small) == (0, 1)


def test_without_a_driver_a_layer_falls_back(controls, monkeypatch):
    layer, x = accelerate(nn.Conv1d(4, 4, 3).cuda()), random(2, 4, 9)
    monkeypatch.setattr(cuda, "_missing", cuda._missing.__wrapped__)
    controls.has_driver = 0
    assert_matches(layer(x), expected_conv(x, layer.weight, layer.bias))
    assert "no NVIDIA driver" in report(layer)[0].reason


def test_enabled_takes_pytorchs_own_calls(calls):
    x, w, a, out = random(2, 8, 5, 5, 5), weights(8, 8, 3, 3, 3), random(9, 9), random(9, 9)
    x = x.contiguous(memory_format=torch.channels_last_3d)
    with enabled():
        y, z = F.conv3d(x, w), torch.addmm(a, a, a)
        torch.mm(a, a, out=out)
    assert [name for name, _ in calls] == ["conv", "matmul", "matmul"]
    assert_matches(y, expected_conv(x, w))
    assert y.stride() == F.conv3d(x, w).stride()
    assert_matches(z, exact(a) + exact(a) @ exact(a))
    assert_matches(out, exact(a) @ exact(a))


def test_the_operators_take_cuda_tensors():
    a, b = random(5, 7).requires_grad_(), random(7, 3)
    y = torch.ops.faltung.matmul(a, b, torch.tensor(0.5).cpu(), None, None, 0.0)
    assert_matches(y, exact(a) @ exact(b) + 0.5)
    y.sum().backward()
    assert_matches(a.grad, exact(b).sum(1).expand(5, 7))


def test_compiled_code_runs_layers_through_their_operators(calls, machine, monkeypatch):
    from faltung._torch.compiler.backend import compile_graph

    layer, x, w = accelerate(nn.Conv2d(8, 8, 3).cuda()), random(2, 8, 8, 8), weights(8, 8, 3, 3)

    def network(x):
        return faltung.conv2d(layer(x), w, 0.5).tanh() @ x[0, 0, :4]

    first = expected_conv(x, layer.weight, layer.bias)
    expected = conv_oracle(first, exact(w), 0.5).tanh() @ exact(x)[0, 0, :4]
    backend = compile_graph
    if machine is not None:  # The back end would see CPU tensors, and make a network of them.
        emulated.install_in_dynamo(monkeypatch)
        backend = "eager"
    with torch.no_grad():
        assert_matches(torch.compile(network, backend=backend, fullgraph=True)(x), expected)
    assert [name for name, _ in calls] == ["conv", "conv"]
