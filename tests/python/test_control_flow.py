"""Branches, loops, sequences, and shapes that depend on the data."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch

import faltung
from support import assert_close, noise


def parsed(text, opset=18):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> net {text}')
    return faltung.load(model.SerializeToString())


COLLATZ = """(int64 start, float[2] unit) => (float[n, 2] path)
    <int64 one = {1}, int64 two = {2}, int64 three = {3}> {
    going = Greater(start, one)
    last, path = Loop("", going, start) <body = trip (int64 i, bool on, int64 n)
            => (bool more, int64 next, float[2] mark) {
        rest = Mod(n, two)
        odd = Equal(rest, one)
        next = If(odd) <
            then_branch = up () => (int64 a) { b = Mul(n, three)  a = Add(b, one) },
            else_branch = down () => (int64 c) { c = Div(n, two) }>
        more = Greater(next, one)
        real = Cast<to = 1>(next)
        mark = Mul(real, unit)
    }>
}"""


def collatz(n):
    return [] if n == 1 else [n := 3 * n + 1 if n % 2 else n // 2, *collatz(n)]


def test_nested_bodies_read_the_graphs_around_them_and_survive_a_pickle():
    model, unit = parsed(COLLATZ), np.float32([1, -1])
    for own in (model, pickle.loads(pickle.dumps(model))):
        with ThreadPoolExecutor(4) as pool:
            paths = list(pool.map(lambda n, own=own: own(np.array(n), unit), range(1, 30)))
        for n, path in enumerate(paths, 1):
            assert np.array_equal(path, np.outer(collatz(n), unit))


def test_an_error_in_a_body_names_its_node():
    with pytest.raises(ValueError, match=r"Loop 'last': Mul 'mark'.*do not broadcast"):
        parsed(
            COLLATZ.replace("Mul(real, unit)", "Mul(three_reals, unit)").replace(
                "<int64 one", "<float[3] three_reals = {1, 2, 3}, int64 one"
            )
        )(np.array(5), np.float32([1, 2]))


def test_sequences_and_optionals_pass_between_nodes():
    model = parsed("""(float[n, 2] x, int64 at)
            => (float[m, 2] y, int64 count, bool has, float[k, 2] z) {
        rows = SplitToSequence(x)
        taken = SequenceAt(rows, at)
        others = SequenceErase(rows, at)
        moved = SequenceInsert(others, taken)
        doubled = SequenceMap(moved) <
            body = each (float[1, 2] a) => (float[1, 2] b) { b = Add(a, a) }>
        y = ConcatFromSequence<axis = 0>(doubled)
        none = SequenceEmpty()
        count = SequenceLength(none)
        pair = SequenceConstruct(x, y)
        maybe = Optional(pair)
        has = OptionalHasElement(maybe)
        again = OptionalGetElement(maybe)
        z = ConcatFromSequence<axis = 0>(again)
    }""")
    x = noise(4, 2)
    y, count, has, z = model(x, np.array(1))
    assert np.array_equal(y, 2 * x[[0, 2, 3, 1]])
    assert np.array_equal(z, np.concatenate([x, y]))
    assert (count, has) == (0, True)
    with pytest.raises(ValueError, match="there is no position 4 among 4 tensors"):
        model(x, np.array(4))


def test_a_model_whose_own_input_is_a_sequence_is_refused():
    with pytest.raises(ValueError, match="the input 'x', which is no tensor"):
        parsed("(seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }")


def test_an_output_never_shares_memory_with_an_input_or_a_constant():
    model = parsed("""(float[2] x, bool c) => (float[2] y) <float[2] w = {1, 2}> {
        y = If(c) <then_branch = a () => (float[2] p) { p = Identity(x) },
                   else_branch = b () => (float[2] q) { q = Identity(w) }> }""")
    x = np.float32([5, 6])
    for condition, expected in [(True, [5, 6]), (False, [1, 2])] * 2:
        y = model(x, np.array(condition))
        assert y.tolist() == expected
        y[:] = 0


def test_a_graph_takes_models_as_bodies():
    def body(op):
        graph = faltung.Graph()
        graph.output("y", graph.add(op, graph.input("x")))
        return graph.compile()

    graph = faltung.Graph()
    operands = graph.input("c", (), bool), graph.input("x")
    graph.output("y", graph.add("If", *operands, then_branch=body("Neg"), else_branch=body("Abs")))
    model, x = graph.compile(), np.float32([1, -2])
    assert [model(np.array(c), x).tolist() for c in (True, False)] == [[-1, 2], [1, 2]]
    assert [step.operators for step in model.profile(np.array(True), x)] == ["Neg"]


class Filtered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.score, self.cell = torch.nn.Linear(6, 1), torch.nn.LSTM(6, 20, 2, bidirectional=True)

    def forward(self, x):
        kept = x[self.score(x)[:, 0] > 0]
        return self.cell(kept[:, None])[0].cumsum(0)


@torch.no_grad()
def test_an_exported_model_whose_shapes_depend_on_the_data_matches(tmp_path):
    torch.manual_seed(0)
    network, path = Filtered().eval(), tmp_path / "net.onnx"
    free = {"input_names": ["x"], "dynamic_axes": {"x": [0]}}
    torch.onnx.export(network, (torch.randn(9, 6),), path, dynamo=False, **free)
    model = faltung.load(path)
    for x in (torch.randn(30, 6), torch.randn(30, 6), torch.randn(17, 6)):
        assert_close(model(x), network(x), 1e-5)


def test_a_fault_in_a_branch_shows_only_if_that_is_taken():
    model = parsed("""(bool c) => (float[n] y) <float[3] w = {1, 2, 3}, int64[1] two = {2}> {
        y = If(c) <then_branch = a () => (float[2] p) { p = Reshape(w, two) },
                   else_branch = b () => (float[3] q) { q = Neg(w) }> }""")
    for own in (model, pickle.loads(pickle.dumps(model))):
        assert own(np.array(False)).tolist() == [-1, -2, -3]
        with pytest.raises(ValueError, match="Reshape 'p'"):
            own(np.array(True))
