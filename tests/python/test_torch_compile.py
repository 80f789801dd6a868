"""`torch.compile(model, backend="faltung")` keeps a model's meaning."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import faltung.torch
from faltung._bench import architectures
from faltung._torch.compiler import weights
from support import assert_close


@pytest.fixture(autouse=True)
def log(monkeypatch, capsys):
    """Gives what the back end has said about the graphs so far."""
    torch.compiler.reset()
    torch.manual_seed(0)
    monkeypatch.setenv("FALTUNG_VERBOSE", "1")
    faltung.get_num_threads()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Faltung left")
        yield lambda: [
            line.partition("made ")[2]
            for line in capsys.readouterr().err.splitlines()
            if "torch.compile" in line
        ]


WHOLE = "1 graph, and left to PyTorch: nothing"


def fast(model, **keywords):
    return torch.compile(model, backend="faltung", **keywords)


@torch.no_grad()
def check(model, compiled, *inputs):
    found, expected = (f(*map(torch.clone, inputs)) for f in (compiled, model))
    for one, other in zip(
        *(r if isinstance(r, tuple) else [r] for r in (found, expected)), strict=True
    ):
        assert one.dtype == other.dtype
        assert_close(one, other, 1e-4)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        *(
            (name, [(1, 3, 64, 64), (2, 3, 70, 90), (3, 3, 100, 66)])
            for name in (
                "resnet18",
                "mobilenet_v2",
                "efficientnet_b0",
                "convnext_tiny",
                "shufflenet_v2_x1_0",
                "lraspp_mobilenet_v3_large",
            )
        ),
        ("resnet50", [(1, 3, 64, 64)]),
        ("small fcn", [(1, 3, 40, 50), (2, 3, 70, 33)]),
        ("small unet", [(1, 3, 32, 48), (2, 3, 64, 32)]),
        ("signal", [(4, 1, 100), (3, 1, 77)]),
        ("signal-column", [(4, 1, 100, 1), (3, 1, 77, 1)]),
    ],
)
def test_a_network_is_one_graph_for_any_size(name, shapes, log):
    small = {"small fcn": architectures.Fcn32s, "small unet": architectures.UNet}
    model = (
        small[name](width=2).eval()
        if name in small
        else architectures.build(name, torch.randn(shapes[0]))
    )
    compiled = fast(model)
    for shape in shapes:
        check(model, compiled, torch.randn(shape))
    assert log() == [WHOLE] * min(len(shapes), 2)


class After(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.conv, self.other, self.function = nn.Conv2d(4, 12, 3), nn.Conv2d(12, 12, 1), function

    def forward(self, x):
        return self.function(self, x, self.conv(x))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda m, x, y: (
            F.leaky_relu(y, 0.2),
            F.elu(y),
            F.hardtanh(y),
            F.gelu(y, approximate="tanh"),
            F.mish(y),
            F.softplus(y),
            y.clamp(min=0.1),
            F.hardsigmoid(y),
            F.prelu(y, m.conv.bias),
        ),
        lambda m, x, y: (
            2 - y,
            y / x.shape[2],
            y**2,
            1 / (y.abs() + 1),
            (y * y + 1).rsqrt(),
            y.mean(),
            y.sum((0, 2), keepdim=True),
            y.softmax(1),
            torch.maximum(y, -y),
        ),
        lambda m, x, y: (
            F.group_norm(y, 3),
            F.instance_norm(y),
            F.layer_norm(y.permute(0, 2, 3, 1), [12]),
            F.avg_pool2d(y, 3, 2, 1, ceil_mode=True),
            F.adaptive_avg_pool2d(y, (3, 4)),
            F.adaptive_max_pool2d(y, 1),
            F.pixel_shuffle(y, 2),
        ),
        lambda m, x, y: (
            F.interpolate(y, size=x.shape[2:]),
            F.interpolate(y, (46, 46)),
            F.interpolate(y, scale_factor=2, mode="bilinear", align_corners=True),
            F.interpolate(y, scale_factor=0.6, mode="bicubic"),
            F.pad(y, [1, x.shape[2] - 9, -1, 0], value=2.0),
            F.pad(y, [1, 2, 0, 1], mode="circular"),
        ),
        lambda m, x, y: (
            y[..., 1:, None, ::2] * 2,
            y[0, :, -1] * 2,
            torch.stack(y.chunk(3, 1), 2),
            torch.cat(y.split([4, 8], 1)[::-1], 1),
            y.flatten(2).transpose(1, 2) @ m.other.weight.view(12, 12),
        ),
    ],
)
def test_the_converters_agree_with_pytorch(function, dynamic, log):
    model = After(function).eval()
    compiled = fast(model, dynamic=dynamic)
    for shape in [(2, 4, 16, 11), (3, 4, 12, 13)][: 1 + dynamic]:
        check(model, compiled, torch.randn(shape))
    assert set(log()) == {WHOLE}


def writes_a_slice(m, x, y):
    y[:, :2] = 0
    return m.other(y)


def writes_through_a_view(m, x, y):
    y.view(-1).mul_(2)
    return m.other(y)


def writes_under_a_view(m, x, y):
    view = y.transpose(2, 3)
    y += 1
    F.relu(y, True)
    return m.other(view)


def ignores_the_result(m, x, y):
    before = y * 1
    y.relu_()
    return m.other(y) + before


def writes_its_input(m, x, y):
    x.relu_()
    return m.conv(x) + y, x


def squeezes_in_place(m, x, y):
    z = m.other(y).mean(1, keepdim=True)
    z.squeeze_(1)
    return z


def clones_first(m, x, y):
    kept = y.clone()
    kept.add_(1)
    return m.other(y), kept


@pytest.mark.parametrize(
    "function",
    [
        writes_a_slice,
        writes_through_a_view,
        writes_under_a_view,
        ignores_the_result,
        writes_its_input,
        clones_first,
        squeezes_in_place,
    ],
)
def test_a_write_in_place_keeps_its_effect(function):
    model = After(function)
    check(model, fast(model), torch.randn(2, 4, 8, 8))


@torch.no_grad()
def test_a_bound_that_is_nan_gives_nan():
    model = After(lambda m, x, y: y.clamp(min=float("nan"))).eval()
    assert fast(model)(torch.randn(2, 4, 8, 8)).isnan().all()


def test_what_it_lacks_is_left_to_pytorch(log):
    model = After(lambda m, x, y: m.other(torch.cumsum(y, 2).sin()).argmax(1).float())
    check(model, fast(model), torch.randn(2, 4, 8, 8))
    assert log() == ["2 graphs, and left to PyTorch: cumsum, sin, argmax, float"]


@torch.no_grad()
def test_a_result_has_the_layout_that_pytorch_would_give():
    model, x = nn.Conv2d(4, 12, 3), torch.randn(2, 4, 8, 9)
    for given in (x, x.contiguous(memory_format=torch.channels_last)):
        assert fast(model)(given).stride() == model(given).stride()


def small():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(), nn.ReLU()).eval()


def train_a_step(model, **keywords):
    optimizer = torch.optim.Adam(model.parameters(), 0.1, **keywords)
    model(torch.randn(2, 3, 8, 8)).square().sum().backward()
    optimizer.step()


class ThroughData(torch.optim.SGD):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.mul_(2)


def update_statistics(model):
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 8, 8) * 9)
    model.eval()


def write_through_numpy(model):
    model[0].weight.detach().numpy()[0, 0, 1, 1] += 5


def write_through_the_storage(model):
    torch.empty(0).set_(model[0].weight.untyped_storage()).neg_()


def swap(model):
    torch.utils.swap_tensors(model[0].weight, nn.Parameter(torch.randn(8, 3, 3, 3)))


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.load_state_dict(small().state_dict()),
        lambda model: model.load_state_dict(small().state_dict(), assign=True),
        lambda model: setattr(model[0].weight, "data", torch.randn(8, 3, 3, 3)),
        train_a_step,
        lambda model: train_a_step(model, foreach=True),
        lambda model: train_a_step(model, fused=True),
        lambda model: ThroughData(model.parameters()).step(),
        update_statistics,
        lambda model: model[0].weight.data.mul_(3),
        lambda model: model[0].weight.data.copy_(model[0].weight.data.flip(0)),
        lambda model: model[1].running_var.data.mul_(3),
        write_through_numpy,
        write_through_the_storage,
        swap,
    ],
)
def test_weights_are_never_stale(change):
    model, x = small(), torch.randn(1, 3, 9, 9)
    compiled = fast(model)
    check(model, compiled, x)
    for _ in range(2):
        before = model(x).detach()
        change(model)
        assert not torch.allclose(model(x), before)
        check(model, compiled, x)


def test_weights_that_change_at_every_call_are_at_last_passed_in(monkeypatch):
    model, x, builds = small(), torch.randn(1, 3, 9, 9), []
    compiled, build = fast(model), faltung.Graph.compile
    monkeypatch.setattr(faltung.Graph, "compile", lambda graph: builds.append(1) or build(graph))
    for _ in range(20):
        model[1].running_mean += 0.01
        check(model, compiled, x)
    assert len(builds) == weights._MAX_WASTED + 1  # The last takes the weights as inputs.


def test_frozen_weights_are_packed_anew_by_refresh():
    model, x = small(), torch.randn(1, 3, 9, 9)
    compiled = fast(model, options={"freeze": True})
    check(before := copy.deepcopy(model), compiled, x)
    model[0].weight.data.mul_(3)
    check(before, compiled, x)
    faltung.torch.refresh()
    check(model, compiled, x)


@pytest.mark.parametrize("freeze", [False, True])
def test_a_second_size_shares_the_packed_weights(freeze):
    model = nn.Sequential(nn.Conv2d(300, 400, 3, stride=2), nn.ReLU())
    compiled = fast(model, options={"freeze": freeze})
    check(model, compiled, torch.randn(1, 300, 21, 21))
    packed = faltung.info().prepared_bytes
    check(model, compiled, torch.randn(1, 300, 23, 21))
    assert packed >= model[0].weight.nbytes
    assert faltung.info().prepared_bytes <= packed


def test_strides_that_the_program_sees_are_pytorchs():
    model = After(lambda m, x, y: y.as_strided((2, 3), (5, 2)) * y.stride(1))
    for memory_format in (torch.contiguous_format, torch.channels_last):
        x = torch.randn(1, 4, 9, 9).to(memory_format=memory_format)
        check(model, fast(model), x)


def test_tangents_and_torch_func_pass_through(log):
    # The model has no batch norm, which the Dynamo of PyTorch 2.16 cannot trace under jvp.
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()).requires_grad_(False)
    x, tangent = torch.randn(2, 1, 3, 9, 9)

    def along(x):
        return torch.func.jvp(model, (x,), (tangent,))

    check(along, fast(along), x)
    assert log()[0].startswith("0 graphs")
    mapped = torch.func.vmap(model)
    check(mapped, fast(mapped), torch.randn(2, 1, 3, 9, 9))
    with torch.no_grad(), torch.autograd.forward_ad.dual_level():
        y = fast(model)(torch.autograd.forward_ad.make_dual(x, tangent))
        found = torch.autograd.forward_ad.unpack_dual(y).tangent
    assert_close(found, along(x)[1])


def test_models_of_one_class_keep_their_own_weights():
    models, x = [small(), small()], torch.randn(1, 3, 9, 9)
    for model in models * 2:
        check(model, fast(model), x)


@torch.inference_mode()
def test_weights_that_count_no_versions_are_read_at_each_call():
    model, x = small(), torch.randn(1, 3, 9, 9)
    compiled = fast(model)
    for _ in range(2):
        check(model, compiled, x)
        model.load_state_dict(small().state_dict())


def test_eval_is_suggested_in_training_mode_without_gradients():
    model, x = small().train(), torch.randn(4, 3, 9, 9)
    twin = copy.deepcopy(model)

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*eval")
        for network in (fast(model), twin):
            network(x)
    with torch.no_grad():
        with pytest.warns(UserWarning, match=r"eval\(\)"):
            found = fast(model)(x)
        assert_close(found, (found != 0) * twin[:2](x) * 2, 1e-4)
    assert 0.15 < (found != 0).float().mean() < 0.35  # Dropout and the ReLU each keep a half.
    assert_close(model[1].running_var, twin[1].running_var)


def test_settings_for_another_back_end_are_ignored_with_a_warning(log):
    model = nn.Conv2d(3, 4, 3).eval()
    with pytest.warns(UserWarning, match="ignores mode='max-autotune'"):
        check(model, fast(model, mode="max-autotune"), torch.randn(1, 3, 8, 8))
    assert log() == [WHOLE]


def test_a_subgraph_that_cannot_be_built_is_tried_once(monkeypatch):
    model, builds = nn.Conv2d(3, 4, 3).eval(), []

    def refuse(graph):
        builds.append(graph)
        raise ValueError("it is too large")

    monkeypatch.setattr(faltung.Graph, "compile", refuse)
    compiled = fast(model)
    with pytest.warns(RuntimeWarning, match="this part of the graph to PyTorch: it is too large"):
        check(model, compiled, torch.randn(1, 3, 8, 8))
    check(model, compiled, torch.randn(1, 3, 8, 8))
    assert len(builds) == 1


def test_a_forced_algorithm_that_refuses_raises_and_the_next_call_works():
    model, x = nn.Conv2d(3, 4, 3).eval(), torch.randn(1, 3, 8, 8)
    compiled = fast(model)
    with faltung.options(algorithm="pointwise"), pytest.raises(ValueError, match="'pointwise'"):
        check(model, compiled, x)
    check(model, compiled, x)
