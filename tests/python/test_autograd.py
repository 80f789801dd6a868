"""The public functions are differentiable on tensors, however PyTorch asks."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.jit._trace import trace
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import faltung
from gradient_cases import CASES, stock_conv
from support import run_python

ACTIVATIONS = {
    name: getattr(F, name)
    for name in ("relu", "relu6", "gelu", "silu", "hardswish", "sigmoid", "tanh")
} | {faltung.LeakyRelu(-0.5): partial(F.leaky_relu, negative_slope=-0.5)}

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def conv(x, w, bias=None, *, transposed=False, **keywords):
    name = f"conv{'_transpose' * transposed}{w.ndim - 2}d"
    return getattr(faltung, name)(x, w, bias, **keywords)


def operands_of(case):
    input_shape, weight_shape, keywords = CASES[case]
    x, w = leaf(*input_shape), leaf(*weight_shape)
    return (x, w, leaf(stock_conv(x, w, **keywords).shape[1 - w.ndim])), keywords


def assert_same_derivatives(ours, theirs, leaves):
    found, expected = ours(*leaves), theirs(*leaves)
    assert_close(found, expected)
    gradient = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(one, leaves, gradient) for one in (found, expected)))


def check_to_second_order(function, leaves):
    """The batched and forward-mode checks take the route through PyTorch's own operators."""
    checks = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(function, leaves, check_forward_ad=True, **checks)
    assert gradgradcheck(function, leaves, check_fwd_over_rev=True, **checks)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("one_torch_thread")
def test_a_convolution_is_differentiable_twice(case):
    leaves, keywords = operands_of(case)
    assert_same_derivatives(partial(conv, **keywords), partial(stock_conv, **keywords), leaves)
    check_to_second_order(partial(conv, **keywords), leaves)


@pytest.mark.parametrize("case", ["strided", "reflect", "transposed", "unbatched"])
def test_the_gradient_functions_are_differentiable_twice(case):
    (x, w, _), keywords = operands_of(case)
    g = leaf(*stock_conv(x, w, **keywords).shape)
    check_to_second_order(partial(faltung.conv_grad_input, input_shape=x.shape, **keywords), (g, w))
    check_to_second_order(
        partial(faltung.conv_grad_weight, weight_shape=w.shape, **keywords), (g, x)
    )
    check_to_second_order(partial(faltung.conv_grad_bias, channel_axis=g.ndim - 3), (g,))


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
@pytest.mark.usefixtures("one_torch_thread")
def test_fused_steps_are_differentiable(activation):
    def ours(x, w, bias, residual):
        return faltung.conv2d(x, w, bias, residual=residual, activation=activation)

    def theirs(x, w, bias, residual):
        return ACTIVATIONS[activation](F.conv2d(x, w) + bias + residual)

    leaves = (leaf(2, 3, 5, 4), leaf(4, 3, 3, 2), leaf(), leaf(4, 1, 3))
    assert_same_derivatives(ours, theirs, leaves)
    check_to_second_order(ours, leaves)


@pytest.mark.parametrize(
    "bias", [0.5, 1, np.float32(0.5), [0.5] * 4, np.full(4, 0.5), torch.tensor(0.5)], ids=repr
)
def test_constant_operands_need_not_be_tensors(bias):
    w = np.arange(36.0).reshape(4, 3, 3)[::-1]
    shift = torch.as_tensor(bias).reshape(-1, 1)
    assert_same_derivatives(
        lambda x: faltung.conv1d(x, w, bias, activation="tanh"),
        lambda x: (F.conv1d(x, torch.tensor(w.copy())) + shift).tanh(),
        (leaf(2, 3, 5).detach().div(50).requires_grad_(),),
    )


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 4), (4, 5)),
        ((2, 3, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((2, 1, 3, 4), (3, 4, 2)),
        ((4,), (2, 4, 5)),
        ((3, 4), (4,)),
        ((4,), (4,)),
    ],
)
def test_a_product_is_differentiable_twice(left, right):
    def ours(a, b, bias):
        return faltung.matmul(a, b, bias=bias, activation="tanh")

    leaves = (leaf(*left), leaf(*right), leaf(right[-1]) if len(right) > 1 else leaf())
    assert_same_derivatives(ours, lambda a, b, bias: (a @ b + bias).tanh(), leaves)
    check_to_second_order(ours, leaves)


def test_empty_operands_have_gradients_of_zero():
    assert_same_derivatives(faltung.conv2d, F.conv2d, (leaf(0, 3, 5, 5), leaf(4, 3, 3, 3), leaf(4)))
    assert_same_derivatives(faltung.matmul, torch.matmul, (leaf(2, 3, 0), leaf(0, 4)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_result_may_be_changed_in_place(dtype):
    x, w = (torch.randint(-2, 3, s).to(dtype).requires_grad_() for s in ((2, 3, 6), (4, 3, 3)))
    found = torch.autograd.grad(faltung.conv1d(x, w).relu_().sum(), (x, w))
    assert_close(found, torch.autograd.grad(F.conv1d(x, w).relu().sum(), (x, w)))


def test_an_operand_that_was_changed_before_the_backward_pass_is_noticed():
    x, w = torch.randn(1, 3, 6), leaf(4, 3, 3, dtype=torch.float32)
    y = faltung.conv1d(x, w)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "faltung":
            self.calls.append((func, args))
        return func(*args, **kwargs or {})


def network(x, w, bias, matrix):
    maps = faltung.conv2d(x, w, bias, 2, ((1, 0), 1), padding_mode="reflect", activation="relu")
    maps = faltung.conv_transpose2d(maps, w, 0.25, 2, output_padding=1, activation="gelu")
    return faltung.matmul(maps.mean((2, 3)), matrix, bias=bias)


def network_leaves(size=6):
    x = torch.randn(2, 3, size, 7, dtype=torch.float64).to(memory_format=torch.channels_last)
    return x.requires_grad_(), leaf(4, 3, 3, 3), leaf(4), leaf(3, 4)


def test_every_operator_passes_opcheck():
    with Recorder() as recorder:
        network(*network_leaves()).square().sum().backward()
    first = dict(reversed(recorder.calls))
    assert len(first) == 5
    for operator, arguments in first.items():
        leaves = [
            one.detach().requires_grad_() if torch.is_tensor(one) else one for one in arguments
        ]
        assert set(torch.library.opcheck(operator, tuple(leaves)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", "faltung"])
def test_the_functions_compile_into_one_graph_for_any_size(backend):
    torch.compiler.reset()
    compiled = torch.compile(network, backend=backend, fullgraph=True)
    for size in (6, 9):
        assert_same_derivatives(compiled, network, network_leaves(size))
    with torch.no_grad():
        leaves = network_leaves()
        assert_close(compiled(*leaves), network(*leaves))


def test_torch_func_gives_the_gradient_of_each_sample():
    (x, w, _), keywords = operands_of("plain")

    def per_sample(function):
        of_one = torch.func.grad(lambda w, x: function(x, w, **keywords).square().sum())
        return torch.func.vmap(of_one, (None, 0))(w, x)

    assert_close(per_sample(conv), per_sample(stock_conv))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_holds_the_computation_and_not_its_result():
    traced = trace(network, network_leaves(), check_trace=False)
    assert_same_derivatives(traced, network, network_leaves())


def test_meta_tensors_give_the_shape():
    x, w = torch.empty(2, 3, 9, 9, device="meta"), torch.empty(4, 3, 3, 3, device="meta")
    assert faltung.conv2d(x, w, stride=2).shape == (2, 4, 4, 4)
    with pytest.raises(ValueError, match="channels"):
        faltung.conv2d(x[:, :2], w)


def test_a_backward_pass_has_the_options_of_its_forward_pass():
    x, w = leaf(2, 32, 16, 16, dtype=torch.float32), leaf(32, 32, 3, 3, dtype=torch.float32)
    g = torch.randn(2, 32, 14, 14)
    with faltung.options(algorithm="reference"):
        y = faltung.conv2d(x, w)
        expected = faltung.conv_grad_input(g, w.detach(), x.shape)
    assert not torch.equal(faltung.conv_grad_input(g, w.detach(), x.shape), expected)
    assert torch.equal(torch.autograd.grad(y, x, g)[0], expected)
    assert faltung.info().algorithm == "auto"


def test_an_algorithm_that_suits_only_the_forward_pass_does_not_stop_the_backward_pass():
    leaves = leaf(1, 8, 6, 6), leaf(8, 8, 3, 3), leaf(8)
    with faltung.options(algorithm="winograd"):
        assert_same_derivatives(faltung.conv2d, F.conv2d, leaves)
        with pytest.raises(ValueError, match="winograd"):
            faltung.conv_grad_bias(leaves[0])


def test_what_cannot_pass_a_gradient_on_says_so():
    x, w = torch.randn(1, 3, 6), leaf(4, 3, 3, dtype=torch.float32)
    with pytest.raises(NotImplementedError, match=r"weight requires a gradient.* out="):
        faltung.conv1d(x, w, out=torch.empty(1, 4, 4))
    with pytest.raises(NotImplementedError, match="input is not a tensor"):
        faltung.conv1d(x.numpy(), w)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="prepared layer"):
        faltung.Conv(w.detach())(forward_ad.make_dual(x, x))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"weight": torch.ones(4, 3, 3)}, TypeError, "input is torch.float64 but weight is"),
        ({"weight": torch.ones(4, 3, 3, device="meta")}, ValueError, "weight is on meta"),
        ({"weight": leaf(4, 3, 3, 3)}, ValueError, "it must have 3 axes"),
        ({"input": torch.ones(1, 3, 6).long()}, TypeError, "input is int64, weight is float64"),
        ({"weight": None}, TypeError, "weight is None"),
        ({"stride": 0}, ValueError, "stride is 0"),
        ({"activation": "swish"}, ValueError, "activation is 'swish'"),
    ],
)
def test_bad_argument(changes, error, message):
    with pytest.raises(error, match=message):
        faltung.conv1d(**{"input": leaf(1, 3, 6), "weight": leaf(4, 3, 3)} | changes)


def test_pytorch_is_imported_only_when_it_is_asked_for():
    code = """
        import sys, numpy as np, faltung

        faltung.conv_grad_bias(np.ones((2, 3)))
        assert "torch" not in sys.modules
        print(faltung.torch.accelerate.__name__)
    """
    assert run_python(code).stdout == "accelerate\n"


def test_the_gradient_reaches_a_tensor_within_a_bias_that_is_a_list():
    x, bias = torch.ones(1, 2, 4, requires_grad=True), torch.tensor(0.5, requires_grad=True)
    faltung.conv1d(x, torch.ones(2, 2, 2), [bias, 1.0]).sum().backward()
    assert bias.grad == 3


@pytest.mark.parametrize(("name", "slope"), [("leaky_relu", 0.01), ("none", 1.0)])
def test_the_activations_of_problem_lines_mean_the_same_on_every_route(name, slope):
    def product(a):
        return faltung.matmul(a, torch.eye(2), activation=name)

    a = torch.tensor([[-100.0, 1.0]])
    compiled = torch.compile(product, backend="eager", fullgraph=True)
    for found in (product(a), compiled(a), product(a.clone().requires_grad_())):
        torch.testing.assert_close(found, torch.tensor([[-100 * slope, 1.0]]))
