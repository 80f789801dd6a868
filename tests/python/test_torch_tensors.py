"""PyTorch's tensors and models stay ordinary."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import faltung.torch
from faltung._torch_interop import storages
from support import assert_close, run_python


@pytest.mark.parametrize("side", [8, 200])
def test_operands_and_results_stay_resizable(side):
    layer = nn.Conv2d(3, 8, 3).requires_grad_(False)
    ways = [
        lambda x: faltung.conv2d(x, layer.weight, layer.bias),
        faltung.Conv(layer.weight, layer.bias),
        torch.compile(layer, backend="faltung"),
        lambda x: faltung.torch.accelerate(layer)(x),
    ]
    for way in ways * 2:
        x = torch.randn(1, 3, side, side)
        y = way(x)
        assert all(one.untyped_storage().resizable() for one in (x, y, layer.weight, layer.bias))
        kept = y.flatten().clone()
        assert torch.equal(y.resize_(2 * y.numel())[: len(kept)], kept)


def test_a_result_that_is_still_held_is_never_handed_out_again():
    x, w = torch.randn(1, 3, 200, 200), torch.randn(8, 3, 1, 1)
    holders = [
        lambda y: y[0, 1],
        torch.Tensor.numpy,
        lambda y: y.untyped_storage(),
        torch.Tensor.detach,
    ]
    for hold in holders * 2:
        faltung.conv2d(x, w)  # The pool takes a size only when it comes again.
        y = faltung.conv2d(x, w)
        address, _held = y.data_ptr(), hold(y)
        assert address in [one.address for alike in storages._pool.held.values() for one in alike]
        del y
        assert all(faltung.conv2d(x, w).data_ptr() != address for _ in range(3))


def test_del_frees_an_accelerated_model_at_once():
    gc.disable()
    try:
        model = faltung.torch.accelerate(nn.Sequential(nn.Conv2d(3, 8, 3), nn.Linear(6, 2)))
        model(torch.randn(1, 3, 8, 8)).sum().backward()
        watched = [weakref.ref(one) for one in (*model, model[0].weight)]
        del model
        assert [one() for one in watched] == [None] * 3
    finally:
        gc.enable()


def test_an_unaligned_weight_is_read_in_place():
    memory = torch.frombuffer(bytearray(4 * 600 * 700 + 1), dtype=torch.float32, offset=1)
    weight, x = memory.view(600, 700).normal_(), torch.randn(5, 700)
    assert weight.data_ptr() % 4 != 0
    with torch.profiler.profile() as profile, faltung.torch.enabled():
        found = F.linear(x, weight)
    names = {event.name for event in profile.events()}
    assert "aten::t" in names  # So the profiler has seen the call.
    assert not names & {"aten::clone", "aten::copy_", "aten::addmm", "aten::mm"}
    assert_close(found, F.linear(x, weight.clone()))


def test_a_forked_worker_may_be_the_first_to_import_faltung():
    run_python("""
        import os, signal, torch

        x = torch.randn(8, 32, 64, 64)
        torch.set_num_threads(2)
        (x * x).sum()
        w = torch.ones(32, 32, 3, 3)
        if (child := os.fork()) == 0:
            signal.alarm(100)
            import faltung

            faltung.conv2d(x, w)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_an_old_pytorch_is_refused():
    code = """
        import torch
        torch.__version__ = type(torch.__version__)("2.3.1")
        import faltung.torch
    """
    assert "this is 2.3.1; upgrade PyTorch" in run_python(code, check=False).stderr
