"""Models among PyTorch's threads, forked workers and distributed processes."""

import re
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from support import assert_close, run_python

LINUX = sys.platform == "linux"

# Each of its convolutions is large enough to be worth several threads.
MODEL = """
    import copy, os, sys, torch, faltung, faltung.torch
    from torch import nn

    torch.manual_seed(0)
    stock = nn.Sequential(
        nn.Conv2d(32, 64, 3, padding=1),
        nn.Tanh(),
        nn.Conv2d(64, 64, 5, stride=2, padding=2, groups=64),
        nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1),
    )
    model = faltung.torch.accelerate(copy.deepcopy(stock))
    x = torch.randn(4, 32, 48, 48)
    weight = stock[0].weight.detach()
"""


def run_with_model(code, **environment):
    return run_python(textwrap.dedent(MODEL) + textwrap.dedent(code), **environment)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_distributed_gradients_are_those_of_one_process(is_compiled, tmp_path):
    code = """
        from torch import distributed

        rank, folder = int(os.environ["RANK"]), os.environ["FOLDER"]
        distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
        wrapped = model
        if os.environ["COMPILED"] == "True":  # Dynamo cuts the graph where the buckets end.
            wrapped = torch.compile(model, backend="faltung")
            distributed._DEFAULT_FIRST_BUCKET_BYTES = 1
        parallel = nn.parallel.DistributedDataParallel(wrapped, bucket_cap_mb=0.01)
        gradients = []
        for network, images in ((parallel, x[rank::2]), (stock, x)):
            optimizer = torch.optim.SGD(network.parameters(), lr=0.5)
            for _ in range(3):  # The buckets are rebuilt after the first step.
                optimizer.zero_grad()
                network(images).square().mean().backward()
                optimizer.step()
            gradients.append([parameter.grad for parameter in network.parameters()])
        torch.save(gradients, f"{folder}/{rank}.pt")
        print([(layer.calls > 0, layer.fallbacks) for layer in faltung.torch.report(model)])
        distributed.barrier()
        distributed.destroy_process_group()
    """
    shared = {"FOLDER": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo" if LINUX else "lo0"}
    shared |= {"COMPILED": str(is_compiled), "FALTUNG_VERBOSE": "1"}
    with ThreadPoolExecutor(2) as pool:
        for done in pool.map(lambda rank: run_with_model(code, RANK=rank, **shared), "01"):
            assert done.stdout.splitlines()[-1] == str([(not is_compiled, 0)] * 3)
            assert (done.stderr.count("made a backward pass") > 1) == is_compiled
    (first, alone), (second, _) = (torch.load(tmp_path / f"{rank}.pt") for rank in "01")
    assert len(first) == 6
    for one, other, expected in zip(first, second, alone, strict=True):
        assert torch.equal(one, other)
        assert_close(one, expected, 1e-4)


def test_forked_loader_workers_compute_after_the_parent_has_used_its_threads():
    code = """
        class Maps(torch.utils.data.Dataset):
            def __len__(self):
                return len(x)

            @torch.no_grad()
            def __getitem__(self, at):
                return model[0](x[at, None]).numpy(), faltung.conv2d(x[at], weight).numpy()

        torch.set_num_threads(2)
        model(x).sum().backward()
        expected = [Maps()[at] for at in range(len(x))]
        # A worker starts with one thread. With two, the parent's OpenMP team would never answer.
        for start in (None, lambda _: torch.set_num_threads(2)):
            loader = torch.utils.data.DataLoader(
                Maps(),
                batch_size=None,
                collate_fn=tuple,
                num_workers=2,
                multiprocessing_context="fork",
                worker_init_fn=start,
                timeout=60,
            )
            pairs = (zip(*both, strict=True) for both in zip(loader, expected, strict=True))
            print(sum((found == wanted).all() for pair in pairs for found, wanted in pair))
        model(x).sum().backward()
    """
    assert run_with_model(code).stdout.split() == ["8", "8"]


@pytest.mark.skipif(not LINUX, reason="only Linux lists a process's threads in /proc")
def test_faltung_runs_on_pytorchs_threads_and_follows_their_number():
    code = """
        def by_function():
            leaf = weight.clone().requires_grad_()
            faltung.conv2d(x, leaf).sum().backward()

        def when_enabled():
            with faltung.torch.enabled():
                stock(x).sum().backward()

        # The thread that lets old results go does no arithmetic, and would come and go.
        faltung._torch_interop.storages._MAX_HELD_BYTES = 0
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            stock(x).sum().backward()
            for work in (lambda: model(x).sum().backward(), by_function, when_enabled):
                before = set(os.listdir("/proc/self/task"))
                print("with", threads, file=sys.stderr, flush=True)
                work()
                print(len(set(os.listdir("/proc/self/task")) - before))
    """
    done = run_with_model(code, FALTUNG_VERBOSE="1")
    assert done.stdout.split() == ["0"] * 9
    logs = re.split(r"^with \d\n", done.stderr, flags=re.MULTILINE)[1:]
    assert all("conv_grad_weight" in log for log in logs)
    most = [max(map(int, re.findall(r"threads=(\d+)", log))) for log in logs]
    assert most == [1, 1, 1, 2, 2, 2, 3, 3, 3]
