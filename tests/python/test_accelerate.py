"""An accelerated model, and a script under `enabled`, behave as they do on PyTorch."""

import copy
import inspect
import io
import itertools
import pickle
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.jit._script import script
from torch.jit._trace import trace
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close

import faltung
from faltung._torch import forwards
from faltung.torch import accelerate, report, restore

LAYERS = {
    "1-D": (partial(nn.Conv1d, 4, 6, 3, stride=2, padding=1), (2, 4, 9)),
    "2-D": (partial(nn.Conv2d, 4, 6, 3, padding=(1, 2), dilation=2, groups=2), (2, 4, 7, 8)),
    "3-D": (partial(nn.Conv3d, 4, 6, 2, bias=False), (2, 4, 3, 4, 5)),
    "one channel": (partial(nn.Conv2d, 1, 6, 3), (2, 1, 7, 8)),
    "pointwise": (partial(nn.Conv2d, 4, 6, 1), (2, 4, 3, 3)),
    "unbatched": (partial(nn.Conv2d, 4, 6, 3), (4, 7, 8)),
    "empty batch": (partial(nn.Conv1d, 4, 6, 3), (0, 4, 7)),
    **{
        mode: (partial(nn.Conv2d, 4, 6, (3, 2), padding="same", padding_mode=mode), (2, 4, 5, 6))
        for mode in ("zeros", "reflect", "replicate", "circular")
    },
    "transposed 1-D": (partial(nn.ConvTranspose1d, 4, 6, 3, 2, 1, 1), (2, 4, 5)),
    "transposed 2-D": (partial(nn.ConvTranspose2d, 4, 6, 3, 2, groups=2), (2, 4, 5, 3)),
    "transposed 3-D": (partial(nn.ConvTranspose3d, 4, 6, 2, 2), (2, 4, 2, 3, 2)),
    "linear": (partial(nn.Linear, 96, 64), (5, 9, 96)),
}
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}

pytestmark = [
    pytest.mark.usefixtures("ran"),
    pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel"),
]


def small():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(inplace=True), nn.ConvTranspose2d(8, 4, 2), nn.Flatten(2)
    )


def with_twin(stock):
    return accelerate(copy.deepcopy(stock)), stock


def step(model, x):
    x = x.detach().requires_grad_()
    y = model(x)
    return y, torch.autograd.grad(y.float().sin().sum(), (x, *model.parameters()))


def assert_same_step(ours, stock, x, tolerance=1e-4):
    assert_close(step(ours, x), step(stock, x), rtol=tolerance, atol=tolerance)


def counts(model):
    return [(layer.calls, layer.fallbacks) for layer in report(model)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_gives_pytorchs_values_gradients_and_formats(name, dtype, ran):
    make, shape = LAYERS[name]
    for input_last, weight_last in itertools.product((False, True), repeat=2):
        stock, x = make(dtype=dtype), torch.randn(shape, dtype=dtype)
        if input_last and x.ndim > 2:
            x = x.movedim(1, -1).contiguous().movedim(-1, 1)
        if weight_last and stock.weight.ndim in FORMATS:
            stock.to(memory_format=FORMATS[stock.weight.ndim])
        ours, _ = with_twin(stock)
        assert_same_step(ours, stock, x)
        assert ours(x).stride() == stock(x).stride(), (input_last, weight_last)
        assert counts(ours) == [(2, 0)]
        assert (
            forwards._choose_forward(ours) is not forwards._intercepted_forward
        )  # That is slower.
    assert "grad_weight" in ran or ran.count("matmul") == 16


def test_a_model_keeps_its_parameters_classes_and_hooks_until_it_is_restored(ran):
    model, x, seen = small(), torch.randn(2, 3, 6, 6), []
    model[0].register_forward_pre_hook(lambda *_: seen.append("before"))
    model[0].register_forward_hook(lambda *_: seen.append("after"))

    def looks():
        layers = [(type(one), inspect.signature(one.forward)) for one in model]
        return layers, repr(model), list(model.state_dict()), list(map(id, model.parameters()))

    before, attributes = looks(), set(vars(model[0]))
    assert accelerate(accelerate(model)) is model
    model(x)
    assert (looks(), seen, ran) == (before, ["before", "after"], ["conv", "conv"])
    assert [(layer.name, layer.reason) for layer in report(model)] == [("0", None), ("2", None)]
    assert restore(model) is model
    model(x)
    assert (set(vars(model[0])), report(model), len(ran)) == (attributes, [], 2)


def cloned_by_hand(layer):
    clone = object.__new__(type(layer))
    clone.__dict__ = layer.__dict__.copy()
    return clone


def saved_and_loaded(layer):
    torch.save(layer, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        lambda layer: pickle.loads(pickle.dumps(layer)),
        saved_and_loaded,
        lambda layer: accelerate(cloned_by_hand(layer)),
        lambda layer: layer._replicate_for_data_parallel(),
    ],
)
def test_a_copy_is_accelerated_and_uses_its_own_parameters(duplicate, ran):
    layer, x = accelerate(nn.ConvTranspose1d(2, 3, 3)), torch.randn(1, 2, 5)
    other = duplicate(layer)
    other._parameters = {"weight": torch.randn(2, 3, 3), "bias": None}
    assert_close(other(x), F.conv_transpose1d(x, other.weight))
    assert_close(layer(x), F.conv_transpose1d(x, layer.weight, layer.bias))
    restore(other)(x)
    assert ran == ["conv", "conv"]


@pytest.mark.parametrize("hooked", [False, True])
def test_a_clone_of_the_dict_uses_its_own_parameters_as_in_meta_learning(hooked, ran):
    layer, x = accelerate(nn.Conv1d(2, 3, 3)), torch.randn(1, 2, 5)
    if hooked:  # PyTorch then calls `forward` from another function.
        layer.register_forward_hook(lambda *_: None)
    clone = cloned_by_hand(cloned_by_hand(layer))
    clone._parameters = {"weight": 2 * layer.weight, "bias": None}
    assert_close(clone(x), F.conv1d(x, clone.weight))
    assert_close(layer(x), F.conv1d(x, layer.weight, layer.bias))
    assert ran == ["conv", "conv"]


def test_a_module_may_borrow_the_forward_of_an_accelerated_layer():
    borrower, lender, x = nn.Conv1d(2, 3, 3), accelerate(nn.Conv1d(2, 4, 3)), torch.randn(1, 2, 5)
    borrower.forward = lender.forward
    assert_close(borrower(x), lender(x))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_counts_its_own_calls(duplicate):
    layer, x = accelerate(nn.Conv1d(2, 3, 3)), torch.randn(1, 2, 5)
    layer(x)
    other = duplicate(layer)
    other(x)
    assert counts(layer) == counts(other) == [(1, 0)]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_is_not_passed_over_in_silence():
    with pytest.warns(UserWarning, match="TorchScript module .* stays with PyTorch"):
        accelerate(script(nn.Conv1d(2, 3, 3)))


def test_changed_weights_and_types_are_seen_at_the_next_call():
    ours, stock = with_twin(small())
    x = torch.randn(2, 3, 6, 6)
    ours(x)
    for model in (ours, stock):
        model[0].weight.data.mul_(2)
    assert_same_step(ours, stock, x)
    assert_same_step(ours.double(), stock.double(), x.double(), 1e-6)
    assert ours[0].weight.untyped_storage().resizable()


@pytest.mark.parametrize("norm", [parametrizations.weight_norm, parametrizations.spectral_norm])
@pytest.mark.parametrize("accelerated_first", [False, True])
def test_parametrisations_come_and_go(norm, accelerated_first):
    ours, stock = (copy.deepcopy(one) for one in [nn.Conv1d(3, 4, 3)] * 2)
    for layer in (accelerate(ours) if accelerated_first else ours, stock):
        torch.manual_seed(1)
        norm(layer)
    ours, x = copy.deepcopy(accelerate(ours)), torch.randn(2, 3, 6)
    assert_same_step(ours, stock, x)
    assert_same_step(*(parametrize.remove_parametrizations(m, "weight") for m in (ours, stock)), x)
    assert counts(ours) == [(2, 0)]


def test_a_lazy_layer_stays_accelerated():
    layer, x = accelerate(nn.LazyConv2d(4, 3)), torch.randn(1, 3, 6, 6)
    for _ in range(2):
        assert_close(layer(x), F.conv2d(x, layer.weight, layer.bias))
    assert (type(layer), counts(layer)) == (nn.Conv2d, [(2, 0)])


class Causal(nn.Conv1d):
    def forward(self, x, gain=2):
        return gain * super().forward(F.pad(x, (2, 0)))


class Centred(nn.Conv1d):
    def _conv_forward(self, x, weight, bias):
        return F.conv1d(x, weight - weight.mean(), bias, padding=[1])


@pytest.mark.parametrize("kind", [Causal, Centred])
def test_a_subclass_keeps_its_forward_and_runs_on_faltung(kind, ran):
    ours, stock = with_twin(kind(3, 4, 3))
    ours = pickle.loads(pickle.dumps(ours))
    assert_same_step(ours, stock, torch.randn(2, 3, 6))
    assert (ran, counts(ours)) == (["conv", "grad_input", "grad_weight", "grad_bias"], [(1, 0)])


def test_a_forward_that_the_instance_had_is_kept(ran):
    layer, x = nn.Conv1d(3, 4, 3), torch.randn(2, 3, 6)
    layer.forward = own = lambda x: -F.conv1d(x, layer.weight)
    assert_close(accelerate(layer)(x), own(x))
    assert (ran, restore(layer).forward) == (["conv"], own)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: setattr(layer, "__class__", Causal),
        lambda layer: setattr(layer, "_conv_forward", partial(Centred._conv_forward, layer)),
        lambda layer: setattr(layer, "padding", (0,)),
        lambda layer: setattr(layer, "_reversed_padding_repeated_twice", (3, 0)),
        lambda layer: setattr(layer, "kernel_size", 3),
    ],
)
def test_a_layer_that_is_changed_afterwards_does_what_pytorchs_does(change):
    ours, stock = with_twin(nn.Conv1d(3, 4, 3, padding=2, padding_mode="reflect"))
    change(ours)
    change(stock)
    assert_same_step(ours, stock, torch.randn(2, 3, 6))
    assert counts(ours) == [(1, 0)]


def test_a_forward_that_is_patched_into_the_class_afterwards_is_used(monkeypatch):
    ours, stock = with_twin(nn.Conv1d(3, 4, 3))
    forward = nn.Conv1d.forward
    monkeypatch.setattr(nn.Conv1d, "forward", lambda self, x: -forward(self, x))
    assert_same_step(ours, stock, torch.randn(2, 3, 6))


@pytest.mark.parametrize("has_own", [False, True])
@pytest.mark.parametrize("kind", [nn.Conv1d, Causal])
def test_a_layer_whose_forward_is_wrapped_is_restored_and_accelerated_again(kind, has_own, ran):
    layer, x = kind(3, 4, 3), torch.randn(2, 3, 6)
    if has_own:
        layer.forward = lambda x: 3 * F.conv1d(x, layer.weight)
    expected, attributes, inner = -layer(x), set(vars(layer)), accelerate(layer).forward
    layer.forward = lambda x: -inner(x)
    assert_close(restore(layer)(x), expected)
    assert (ran, report(layer)) == ([], [])
    assert_close(accelerate(layer)(x), expected)
    assert (ran, counts(layer)) == (["conv"], [(1, 0)])
    layer.forward = inner
    assert set(vars(restore(layer))) == attributes


class Stop(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: None)


def test_a_layer_that_gets_no_gradient_passes_none_on():
    layer = accelerate(nn.Conv1d(3, 4, 3))
    Stop.apply(layer(torch.randn(2, 3, 6))).sum().backward()
    assert (layer.weight.grad, layer.bias.grad) == (None, None)


def test_an_unaligned_or_lazily_negated_input_runs_on_faltung():
    ours, stock = with_twin(nn.Conv1d(3, 4, 3))
    x = torch.randn(2, 3, 6)
    raw = bytearray(b"\0" + x.numpy().tobytes())
    unaligned = torch.frombuffer(raw, dtype=x.dtype, offset=1).view(x.shape)
    for given in (unaligned, torch.complex(x, -x).conj().imag):
        assert_close(ours(given), stock(x))
    assert counts(ours) == [(2, 0)]


def test_output_size_chooses_the_output_padding():
    ours, stock = with_twin(nn.ConvTranspose2d(2, 3, 3, stride=2))
    x = torch.randn(1, 2, 4, 4)
    assert_close(ours(x, output_size=(10, 9)), stock(x, output_size=(10, 9)))


def test_autocast_computes_in_bfloat16():
    ours, stock = with_twin(small())
    with torch.autocast("cpu", torch.bfloat16):
        assert_same_step(ours, stock, torch.randn(1, 3, 5, 5), 0.1)
    assert counts(ours) == [(1, 0), (1, 0)]


def test_a_small_linear_stays_with_pytorch_and_is_counted_apart(ran):
    layer = accelerate(nn.Linear(96, 64))
    layer(torch.randn(1, 96))
    assert not ran
    layer(torch.randn(64, 96))
    assert (ran, counts(layer), report(layer)[0].too_small) == (["matmul"], [(2, 0)], 1)


class Tagged(torch.Tensor):
    pass


def with_tangent(layer, x):
    with torch.autograd.forward_ad.dual_level():
        return torch.autograd.forward_ad.unpack_dual(
            layer(torch.autograd.forward_ad.make_dual(x, x))
        )


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:Complex modules")
@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda layer, x: layer.to(torch.complex64)(x * 1j), "complex64"),
        (lambda layer, x: layer.to("meta")(x.to("meta")).shape, "meta"),
        (lambda layer, x: layer(x.as_subclass(Tagged)), "Tagged"),
        (lambda layer, x: torch.func.vmap(layer)(x), "torch.func"),
        (lambda layer, x: torch.func.grad(lambda x: layer(x).sum())(x), "torch.func"),
        (with_tangent, "forward-mode"),
        (lambda layer, x: trace(layer, x, check_trace=False)(-x), "torch.jit.trace"),
    ],
)
def test_what_faltung_cannot_take_runs_on_pytorch_with_a_reason(use, reason):
    ours, stock = with_twin(nn.Conv1d(3, 4, 3))
    x = torch.randn(2, 3, 6)
    assert_close(use(ours, x), use(stock, x))
    assert counts(ours) == [(1, 1)]
    assert reason in report(ours)[0].reason


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_exported_and_scripted_models_hold_only_pytorchs_operators():
    ours, stock = with_twin(small())
    x = torch.randn(2, 3, 6, 6)
    program = torch.export.export(ours, (x,))
    assert "faltung" not in str(program.graph)
    for converted in (program.module(), script(ours), torch.fx.symbolic_trace(ours)):
        assert_close(converted(-x), stock(-x))


def test_an_accelerated_model_compiles_into_one_graph_that_runs_on_faltung(ran):
    torch.compiler.reset()
    ours, stock = with_twin(nn.Sequential(*small(), Causal(4, 32, 3), nn.Linear(25, 256)).double())
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for _ in range(2):
            assert_same_step(compiled, stock, torch.randn(2, 3, 6, 6).double())
    assert [ran.count(name) for name in ("conv", "grad_weight", "matmul")] == [6, 6, 6]


def test_the_back_end_fuses_an_accelerated_model(monkeypatch, capsys):
    torch.compiler.reset()
    monkeypatch.setenv("FALTUNG_VERBOSE", "1")
    ours, stock = with_twin(nn.Sequential(*small(), nn.Linear(25, 2048)))
    x = torch.randn(2, 3, 6, 6)
    with torch.no_grad():
        assert_close(torch.compile(ours, backend="faltung")(x), stock(x))
    assert "1 graph, and left to PyTorch: nothing" in capsys.readouterr().err


ones = torch.ones


def test_a_bad_input_to_a_layer_raises_pytorchs_own_error():
    layer = accelerate(nn.Conv2d(3, 4, 3))
    with pytest.raises(RuntimeError, match="to have 3 channels"):
        layer(ones(1, 2, 6, 6))
    with pytest.raises(TypeError, match="invalid combination of arguments"):
        layer(ones(1, 3, 6, 6).numpy())


def test_calls_on_tensors_follow_pytorchs_number_of_threads():
    x, w, before = ones(4, 32, 56, 56), ones(32, 32, 3, 3), torch.get_num_threads()
    outside = faltung.get_num_threads()
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            assert faltung.explain(faltung.conv2d, x, w).threads == threads
            with faltung.options(threads=3 - threads):
                assert faltung.explain(faltung.conv2d, x, w).threads == 3 - threads
            assert faltung.get_num_threads() == outside
    finally:
        torch.set_num_threads(before)
