"""Threads, forks, signals, the environment and memory."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import faltung
from support import noise, run_python

THREADS = "import faltung; i = faltung.info(); print(i.threads, i.threads_source)"


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"OMP_NUM_THREADS": "1"}, "1 OMP_NUM_THREADS"),
        ({"OMP_NUM_THREADS": "3,2"}, "3 OMP_NUM_THREADS"),
        ({"OMP_NUM_THREADS": "1", "FALTUNG_NUM_THREADS": "5"}, "5 FALTUNG_NUM_THREADS"),
    ],
)
def test_the_environment_sets_the_threads(environment, expected):
    assert run_python(THREADS, **environment).stdout.strip() == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the system has no affinity masks")
def test_the_affinity_mask_limits_the_threads():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert run_python(pin + THREADS).stdout.split()[0] == "1"


@pytest.mark.parametrize(
    "name",
    [
        "NUM_THREADS",
        "ACCURACY",
        "WORKSPACE_LIMIT",
        "ALGORITHM",
        "ISA",
        "TUNE",
        "TUNE_SECONDS",
        "VERBOSE",
    ],
)
def test_a_bad_variable_is_named(name):
    done = run_python(THREADS, check=False, **{f"FALTUNG_{name}": "lots"})
    assert f"ValueError: the environment variable FALTUNG_{name} is invalid" in done.stderr


def test_scopes_override_configure_which_overrides_the_environment():
    code = """
        import faltung
        print(faltung.get_num_threads())
        faltung.set_num_threads(4)
        with faltung.options(threads=5):
            print(faltung.get_num_threads())
        print(faltung.get_num_threads())
    """
    assert run_python(code, FALTUNG_NUM_THREADS="3").stdout.split() == ["3", "5", "4"]


def test_scopes_may_end_in_any_order_and_belong_to_their_thread():
    before = faltung.info()
    first, second = faltung.options(threads=9), faltung.options(accuracy="strict")
    first.__enter__()
    second.__enter__()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(faltung.get_num_threads).result() == before.threads
    first.__exit__(None, None, None)
    assert (faltung.info().threads, faltung.info().accuracy) == (before.threads, "strict")
    second.__exit__(None, None, None)
    assert faltung.info().accuracy == before.accuracy


def test_one_scope_may_be_entered_again_and_by_several_threads():
    before, scope, inside = faltung.get_num_threads(), faltung.options(threads=9), []
    entered, left = threading.Event(), threading.Event()

    @scope
    def outlast():
        entered.set()
        left.wait()
        inside.append(faltung.get_num_threads())

    other = threading.Thread(target=outlast)
    with scope:
        with faltung.options(threads=8), scope:
            inside.append(faltung.get_num_threads())
        inside.append(faltung.get_num_threads())
        other.start()
        entered.wait()
    after = faltung.get_num_threads()
    left.set()
    other.join()
    assert (inside, after) == ([9, 9, 9], before)


def test_verbose_logs_a_line_for_each_call_that_can_be_pasted():
    code = """
        import faltung, numpy as np
        for rows in (2, 2, 0):
            faltung.matmul(np.ones((rows, 3)), np.ones((3, 4)))
    """
    lines = run_python(code, FALTUNG_VERBOSE="1").stderr.splitlines()
    problems = [line.partition("n=4")[0] + "n=4" for line in lines]
    assert problems == [f"faltung: matmul f64 m={rows} k=3 n=4" for rows in (2, 2, 0)]
    for line in lines:
        assert faltung.explain(line).algorithm == line.split(" | ")[1]


def test_a_forked_child_computes_on_its_own_threads():
    code = """
        import os, threading, faltung, numpy as np
        a = np.ones((300, 300), np.float32)
        def busy():
            for size in range(10**9):
                faltung.matmul(a[: 200 + size % 100], a)
        threading.Thread(target=busy, daemon=True).start()
        for _ in range(30):
            if (child := os.fork()) == 0:
                right = (faltung.matmul(a, a) == 300).all()
                alone = os.path.isdir("/proc") and len(os.listdir("/proc/self/task")) < 2
                os._exit(0 if right and not alone else 1)
            assert os.waitpid(child, 0)[1] == 0
    """
    run_python(code, FALTUNG_NUM_THREADS="2")


@pytest.mark.skipif(not os.path.isdir("/proc"), reason="only /proc lists a process's threads")
def test_small_products_start_no_thread_that_would_crowd_other_workers():
    code = """
        import os, faltung, numpy as np
        w, before = np.ones((256, 256), "f"), len(os.listdir("/proc/self/task"))
        for x in (w[:1, :128], w[:4, :64], w):
            faltung.Linear(w[:, : x.shape[1]])(x), faltung.matmul(x, w[: x.shape[1]])
            print(len(os.listdir("/proc/self/task")) > before)
    """
    assert run_python(code, FALTUNG_NUM_THREADS="8").stdout.split() == ["False", "False", "True"]


def test_many_threads_call_one_layer_and_several():
    shared = faltung.Conv(noise(16, 8, 3, 3))

    def work(seed):
        x = noise(1, 8, 30 + seed, 30, seed=seed)
        return faltung.Conv(noise(4, 16, 3, 3, seed=seed))(shared(x))

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(work, range(64)))
    assert all(np.array_equal(y, work(seed)) for seed, y in enumerate(found))


def test_python_runs_during_a_call():
    out = np.full((2500, 2500), np.nan, np.float32)
    a = np.ones_like(out)
    caller = threading.Thread(target=lambda: faltung.matmul(a, a, out=out))
    caller.start()
    seen_half_done = False
    while caller.is_alive() and not seen_half_done:
        seen_half_done = not np.isnan(out[0, 0]) and out[-1, -1] != 2500
    caller.join()
    assert seen_half_done


@pytest.mark.parametrize(
    "order", ["numpy, torch, faltung", "numpy, faltung, torch", "torch, faltung", "faltung, torch"]
)
def test_any_order_of_imports_works(order):
    """Both libraries import NumPy, so its place matters only if it comes first."""
    call = "print(faltung.matmul(torch.ones(300, 300), numpy.ones(300, 'f')).sum().item())"
    assert run_python(f"import {order}, numpy; {call}").stdout.strip() == "90000.0"


def test_importing_loads_no_heavy_package():
    heavy = {"torch", "cupy", "faltung._cupy", "onnx", "PIL", "rich", "threadpoolctl"}
    code = f"import faltung, sys; print({heavy} & set(sys.modules))"
    assert run_python(code).stdout.strip() == "set()"


def test_memory_stays_bounded_over_thousands_of_sizes():
    code = """
        import resource, faltung, numpy as np
        layer, x = faltung.Conv(np.ones((16, 2, 3), "f")), np.ones((2, 40_000), "f")
        for sizes in (range(30_000, 35_000), range(100, 15_000)):
            for size in sizes:
                layer(x[:, :size])
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        assert 0 < faltung.info().pooled_bytes <= faltung.info().pool_limit
        faltung.release_memory()
        assert faltung.info().pooled_bytes == 0
    """
    early, late = map(int, run_python(code).stdout.split())
    assert late < 1.5 * early


@pytest.mark.parametrize(
    "call",
    [
        "faltung.matmul(ones(3000, 2**24), ones(2**24, 3000))",
        "faltung.matmul(ones(8, 2**40), ones(2**40, 8))",
        "faltung.conv2d(ones(2**14, 300, 300), ones(256, 2**14, 9, 9))",
    ],
)
def test_ctrl_c_stops_a_call_that_would_take_minutes(call):
    code = f"""
        import os, signal, threading, time, faltung, numpy as np
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ones = lambda *shape: np.broadcast_to(np.float32(1), shape)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {call}
        except KeyboardInterrupt:
            print(time.process_time() < 20, faltung.matmul(ones(9), ones(9)))
    """
    assert run_python(code, FALTUNG_NUM_THREADS="2").stdout.split() == ["True", "9.0"]
