"""`torch.compile(model, backend="faltung")` trains as eager PyTorch does."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import faltung.torch
from compiled import assert_alike, check_function, check_model, fast, state_of, step
from faltung._bench import architectures

pytestmark = pytest.mark.usefixtures("left_to_pytorch")


class Branches(nn.Module):
    def __init__(self, join, *branches):
        super().__init__()
        self.join, self.branches = join, nn.ModuleList(branches)

    def forward(self, x):
        return self.join(*(branch(x) for branch in self.branches))


def random_unit(pick, inputs, outputs):
    groups = pick([1, 1, inputs if inputs == outputs else 1])
    kernel = pick([1, 3, 3, 5])
    norms = [nn.BatchNorm2d] * 3 + [lambda c: nn.GroupNorm(2, c), nn.Identity]
    activations = [nn.ReLU, nn.ReLU6, nn.SiLU, nn.Hardswish, nn.LeakyReLU, nn.Identity]
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, 1, kernel // 2, groups=groups, bias=pick([True, False])),
        pick(norms)(outputs),
        pick(activations)(inplace=pick([True, False])),
    )


def random_network(seed):
    pick, layers, inputs = random.Random(seed).choice, [], 4
    for _ in range(4):
        outputs = pick([6, 16, 24, 40])
        unit = random_unit(pick, inputs, outputs)
        kind = pick(["plain", "residual", "projected", "gated", "joined"])
        if kind == "residual":
            inner = random_unit(pick, outputs, outputs)
            unit.append(Branches(lambda a, b: F.relu(a + b), inner, nn.Identity()))
        elif kind == "projected":
            unit = Branches(torch.add, unit, random_unit(pick, inputs, outputs))
        elif kind == "gated":
            gate = nn.Sequential(
                nn.AdaptiveAvgPool2d(1), nn.Conv2d(outputs, outputs, 1), nn.Sigmoid()
            )
            unit.append(Branches(torch.mul, gate, nn.Identity()))
        elif kind == "joined":
            unit, outputs = (
                Branches(lambda *all: torch.cat(all, 1), unit, nn.Identity()),
                outputs + inputs,
            )
        resizings = [
            *(nn.Identity(), nn.MaxPool2d(2, ceil_mode=True), nn.MaxPool2d(3, 2, 1)),
            *(nn.AvgPool2d(3, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear")),
        ]
        layers, inputs = [*layers, unit, pick(resizings)], outputs
    head = [
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.LayerNorm(4 * inputs),
        nn.Linear(4 * inputs, 5),
    ]
    return nn.Sequential(*layers, *pick([head, []]))


@pytest.mark.parametrize("seed", range(12))
def test_a_random_network_has_eagers_gradients_and_statistics(seed, left_to_pytorch):
    # In float32, a rounding error would now and then switch a ReLU, and so change a gradient.
    layout = [torch.contiguous_format, torch.channels_last][seed % 2]
    model = random_network(seed).double().to(memory_format=layout)
    batches = torch.randn(2, 3, 4, 21, 18, dtype=torch.float64)
    check_model(model, *(x.contiguous(memory_format=layout) for x in batches))
    assert left_to_pytorch() <= {"add", "copy_"}


def small(activation=nn.SiLU):
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), activation(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 20, 3), nn.BatchNorm2d(20), activation()),
    )


def images(batch=4, size=14):
    return torch.randn(batch, 3, size, size)


@pytest.mark.parametrize(
    "make",
    [
        lambda: architectures.UNet(width=4),
        lambda: architectures.build("resnet18", images(2, 32)),
    ],
)
def test_a_whole_network(make, left_to_pytorch):
    check_model(make().double().train(), images(3, 48).double())
    assert left_to_pytorch() <= {"add", "copy_"}


def test_a_transformer_layer(left_to_pytorch):
    layer = nn.TransformerEncoderLayer(24, 3, 40, dropout=0, activation="gelu", batch_first=True)
    check_model(layer, torch.randn(2, 19, 24), torch.randn(3, 11, 24))
    assert not any(
        "attention" in name or "norm" in name or "mm" in name for name in left_to_pytorch()
    )


def test_other_sizes_share_one_graph(capsys):
    check_model(small(), images(4), images(3), images(2), images(5, 17), images(2, 20))
    assert capsys.readouterr().err.count("a forward pass") == 3  # Fixed, any batch, and any size.


@pytest.mark.parametrize("is_frozen", [False, True])
def test_arithmetic_on_sizes_that_vary(is_frozen):
    class Flattened(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.head = (
                nn.Conv2d(3, 16, 3, 2).requires_grad_(not is_frozen),
                nn.Linear(16, 2),
            )

        def forward(self, x):
            y = self.conv(x.detach())
            rows = y.reshape(len(y), 16, y.shape[2] * y.shape[3]).mT
            return self.head(rows)[:, : rows.shape[1] // 2] / y.shape[2]

    check_model(Flattened(), images(2, 14), images(3, 19), dynamic=True)


def test_a_number_that_changes_at_each_step_needs_no_new_graph(capsys):
    compiled, x, w = fast(lambda x, w, heat: (x @ w) / heat), torch.randn(4, 5), torch.randn(5, 6)
    for heat in (0.5, 0.6, 0.7, 0.8, 0.9):
        assert_alike(
            [compiled(x, w.requires_grad_(), heat).detach()], [x @ w.detach() / heat], 1e-5
        )
    assert capsys.readouterr().err.count("a forward pass") <= 2


def test_frozen_layers_get_no_gradient_and_keep_their_statistics():
    model = small()
    model[:2].eval().requires_grad_(False)
    model[4].bias.requires_grad_(False)
    check_model(model, images(), images())
    assert model[0].weight.grad is None


@pytest.mark.parametrize("without_grad", [False, True])
def test_a_frozen_backbone_runs_on_the_engine(without_grad, monkeypatch):
    class Tuned(nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone, self.head = (
                small().eval().requires_grad_(without_grad),
                nn.Conv2d(20, 4, 1),
            )

        def forward(self, x):
            with torch.set_grad_enabled(not without_grad):
                features = self.backbone(x.detach())
            return self.head(features)

    runs, build = [], faltung.Graph.compile
    monkeypatch.setattr(faltung.Graph, "compile", lambda graph: runs.append(1) or build(graph))
    check_model(Tuned(), images(), images(3, 17), images(2, 19))
    assert len(runs) == 2  # One is for the first size, and one for any.


def test_training_and_evaluation_take_turns():
    model = small()
    twin, compiled = copy.deepcopy(model), fast(model)
    optimizers = [torch.optim.SGD(one.parameters(), 0.01) for one in (model, twin)]
    for x in torch.randn(3, 4, 3, 14, 14):
        for network, optimizer in zip((compiled, twin), optimizers, strict=True):
            optimizer.zero_grad()
            network.train()(x).square().mean().backward()
            optimizer.step()
        with torch.no_grad():
            assert_alike([compiled.eval()(x)], [twin.eval()(x)], 1e-4)
    assert_alike(state_of(model), state_of(twin), 1e-3)


def test_shared_weights_get_the_sum_of_their_gradients():
    block = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.Tanh())
    other = nn.Conv2d(3, 3, 3)
    other.weight = block[0].weight
    check_model(nn.Sequential(block, block, other), images())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_eagers_types_and_accuracy(dtype):
    model, x = small().append(nn.Upsample(scale_factor=2)).append(nn.Linear(8, 3)), images(8)
    twins = [copy.deepcopy(model), copy.deepcopy(model).double()]
    with torch.autocast("cpu", dtype):
        found, eager = (step(one, x) for one in (fast(model), twins[0]))
    exact = step(twins[1], x.double()) + state_of(twins[1])
    found, eager = found + state_of(model), eager + state_of(twins[0])
    assert [one.dtype for one in found] == [one.dtype for one in eager]

    def error(results):
        return sum(
            float((one.double() - other).norm()) for one, other in zip(results, exact, strict=True)
        )

    assert error(found) < 1.5 * error(eager)


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def saved_bytes(function, x):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.nbytes) or t, lambda t: t
    ):
        function(x)
    return sum(sizes)


def test_a_checkpoint_saves_less_and_gives_the_same_gradients():
    layers = [
        nn.Conv2d(3, 16, 3),
        nn.GroupNorm(2, 16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 4, 1),
    ]
    model, x = Checkpointed(*layers).double(), images(4, 30).double()
    check_model(model, x)
    assert saved_bytes(fast(model), x) < saved_bytes(fast(nn.Sequential(*layers)), x) / 3


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_checkpoint_draws_its_dropout_again(is_inside):
    def drop(x):
        return F.dropout(x.exp(), 0.5).square()

    def keep_little(function):
        return lambda x: checkpoint(function, x, use_reentrant=False)

    x = torch.randn(1000, requires_grad=True)
    y = (fast(keep_little(drop)) if is_inside else keep_little(fast(drop)))(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, 2 * y)


@torch.compiler.allow_in_graph
def hidden_dropout(x):
    return F.dropout(x, 0.5)


@pytest.mark.filterwarnings("ignore:gradients are off")
@pytest.mark.parametrize(
    "drop",
    [F.dropout, hidden_dropout, lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)],
)
def test_a_reentrant_checkpoint_gets_one_mask_with_and_without_gradients(drop):
    conv = nn.Conv2d(3, 16, 3)
    function, x, runs = fast(lambda x: drop(conv(x))), images(), []
    for wrapped in (function, lambda x: checkpoint(function, x, use_reentrant=True)):
        torch.manual_seed(1)
        runs.append(step(wrapped, x))
    assert_alike(*runs, 1e-5)


def test_the_signal_block_saves_one_map_a_byte_for_each_window_and_a_bit_for_each_draw():
    x = torch.randn(8, 1, 1004)
    count = 8 * 8 * 1000
    saved = saved_bytes(fast(architectures.build("signal", x).train()), x)
    assert saved - x.nbytes < 4 * count + count / 2 + count / 8 + 1000


def test_a_seed_repeats_a_run_on_any_number_of_threads():
    model, x = small().insert(2, nn.Dropout(0.3)), images(8, 70)
    compiled, before, runs = fast(model), torch.get_num_threads(), []
    for seed, threads in [(1, 1), (1, 2), (1, 5), (2, 2)]:
        torch.set_num_threads(threads)
        try:
            torch.manual_seed(seed)
            model.zero_grad()
            with faltung.options(threads=threads):
                runs.append(step(compiled, x) + [one.grad for one in model.parameters()])
        finally:
            torch.set_num_threads(before)
    assert [all(map(torch.equal, run, runs[0])) for run in runs] == [True, True, True, False]


@pytest.mark.parametrize("is_linear", [False, True])
def test_a_second_derivative_raises(is_linear):
    weight = torch.randn(5, 5, requires_grad=True)
    x = torch.randn(3, 5, requires_grad=True)
    function = fast(lambda x: x @ (weight * 2) if is_linear else (x @ weight).tanh())
    with pytest.raises(RuntimeError, match="double backward"):  # noqa: PT012
        (slope,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
        (slope.square().sum() + weight.sum()).backward()


def test_a_retained_graph_gives_its_gradients_again():
    model, x = small(nn.ReLU), images(8, 70)
    compiled = fast(model)
    compiled(x).sum().backward()
    loss = compiled(x).square().sum()
    first, second = (
        torch.autograd.grad(loss, [*model.parameters()], retain_graph=True) for _ in "12"
    )
    assert all(map(torch.equal, first, second))


def test_results_are_ordinary_tensors_with_pytorchs_strides():
    conv = nn.Conv2d(3, 32, 3)

    def function(x):
        y = conv(x).relu()
        return y, y[:, 1:3], F.max_pool2d(y, 2), y.mean(2), F.pad(y, [1, 1]), y.view(4, -1) * 2

    for layout in (torch.contiguous_format, torch.channels_last):
        x = images(4, 40).contiguous(memory_format=layout)
        function = function if layout == torch.contiguous_format else conv
        found, expected = (
            torch.utils._pytree.tree_leaves(f(x)) for f in (fast(function), function)
        )
        assert [one.stride() for one in found] == [one.stride() for one in expected]
        assert all(one.untyped_storage().resizable() for one in found)
        assert_alike([one.detach() for one in found], [one.detach() for one in expected], 1e-5)


@torch.library.custom_op("faltung_tests::in_memory_order", mutates_args=())
def in_memory_order(x: torch.Tensor) -> torch.Tensor:
    return x.as_strided((x.numel(),), (1,)).clone()


in_memory_order.register_fake(lambda x: x.new_empty(x.numel()))


def test_an_operator_that_reads_strides_gets_pytorchs():
    def function(x, w):
        y = F.conv2d(x, w)
        return (y * 2).as_strided((5, 7), (30, 2)) * 1, in_memory_order(y.detach().sin()) * y.mean()

    check_function(function, images(), torch.randn(32, 3, 3, 3))


@pytest.mark.parametrize(
    "function",
    [
        torch.linalg.det,  # Its derivative is traced for one layout.
        lambda y: F.nll_loss(y, torch.ones(2, 3, 3, dtype=torch.int64)),
        lambda y: F.pdist(y[0].flatten(1)),
        lambda y: torch.fft.rfft(y).abs(),
    ],
)
def test_pytorchs_operators_get_the_strides_that_they_were_traced_with(function):
    operands = images(2, 5).double(), torch.randn(16, 3, 3, 3).double()
    check_function(lambda x, w: function(F.conv2d(x, w).tanh()), *operands)


def test_an_inputs_gradient_has_its_layout():
    x = torch.randn(2, 16, 6, 6, requires_grad=True)
    model = nn.Sequential(nn.BatchNorm2d(16), nn.Conv2d(16, 16, 3))
    assert torch.autograd.grad(fast(model)(x).sum(), x)[0].is_contiguous()


def test_batched_gradients_raise():
    with pytest.raises(RuntimeError, match="batched gradients"):
        torch.autograd.functional.jacobian(fast(lambda x: x.sin()), torch.randn(3), vectorize=True)


def test_writes_in_place_keep_their_effect():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 16, 1)
            self.register_buffer("gain", torch.rand(16, 1, 1))

        def forward(self, x):
            y, old = self.conv(x), self.gain.clone()
            self.gain += 1
            y[:, :2] *= 3
            return (y * old).tanh_()

    check_model(Counting(), images(), images())


def test_what_it_lacks_stays_with_pytorch(left_to_pytorch):
    def function(x, w, labels):
        y = F.conv2d(x, w).cumsum(2).tanh()
        return F.cross_entropy(F.conv2d(y, w.transpose(0, 1)).mean((2, 3)), labels)

    check_function(function, images(), torch.randn(16, 3, 3, 3) / 9, torch.tensor([0, 2, 1, 1]))
    left = left_to_pytorch()
    assert "cumsum" in left
    assert not any("conv" in name for name in left)


def test_accelerated_layers_are_fused_too(left_to_pytorch):
    check_model(faltung.torch.accelerate(small()), images())
    assert left_to_pytorch() <= {"add", "copy_"}


def test_an_empty_batch_and_a_broken_graph():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2))
    assert step(fast(model), images(0))[0].shape == (0, 16, 6, 6)

    def broken(x, w):
        y = F.conv2d(x, w).tanh()
        torch._dynamo.graph_break()
        return y.view(4, -1).square()

    operands = images(), torch.randn(16, 3, 3, 3) / 9
    assert_alike(step(fast(broken), *operands), step(broken, *operands), 1e-4)


def test_a_forced_algorithm_need_not_suit_the_gradients():
    model = nn.Conv2d(3, 4, 5)
    with faltung.options(algorithm="fft"):
        check_model(model, images())
    with faltung.options(algorithm="pointwise"), pytest.raises(ValueError, match="'pointwise'"):
        check_model(model, images())
