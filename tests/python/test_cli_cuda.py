"""What the commands say of a GPU, and of the lack of one."""

import sys
import types

import pytest

import faltung
from faltung._cli import main
from faltung._doctor import findings, gpus
from support import emulated_library, run_on_the_emulated_gpu, run_python

LINE = "conv f32 device=cuda in=1 out=8 size=64 kernel=5"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--device", "cpu", LINE], "--device is cpu, but a line has device=cuda"),
        (["--device", "cuda", LINE.replace("cuda", "cpu")], "a line has device=cpu"),
        (["stem", LINE], "race it apart"),
        (["stem", "--seconds", "5"], "--seconds needs --device cuda"),
        (["--device", "cuda", "--seconds", "0"], "--seconds is 0"),
        (["--device", "cuda", "--sweep"], "no --sweep"),
        (["--device", "cuda", "training"], "on a GPU there are rows"),
        (["--device", "cuda", "headlin"], "did you mean 'headline'?"),
    ],
)
def test_bench_refuses_what_does_not_go_together(words, message, capsys):
    assert main(["bench", *words]) == 2
    assert message in capsys.readouterr().err


def test_a_line_for_the_gpu_never_runs_on_the_cpu(tmp_path):
    code = f"""
        from faltung._cli import main
        print([main([command, "{LINE}"]) for command in ("explain", "tune", "bench")])
    """
    done = run_python(code, FALTUNG_CUDA_LIBRARY=str(tmp_path / "absent.so"))
    assert done.stdout == "[2, 2, 2]\n"
    assert ["absent.so cannot be loaded" in line for line in done.stderr.splitlines()] == [True] * 3


def test_info_explain_and_tune_use_the_gpu(tmp_path):
    log = tmp_path / "log"
    log.write_text(f"faltung: {LINE} | cuda-thin | host | workspace=0 basis=model | queued\n")
    for words, said in [
        (["info"], "cuda:1 Emulated GPU (host), 16 GiB"),
        (["explain", LINE], "cuda-thin"),
        (["tune", "--log", str(log), "--seconds", "0.05"], "hold for the Emulated GPU"),
    ]:
        code = f"from faltung._cli import main; raise SystemExit(main({words}))"
        assert said in run_python(code, FALTUNG_CUDA_LIBRARY=emulated_library()).stdout


@pytest.mark.parametrize("seen", [0, 2])
def test_a_missing_back_end_is_a_finding_only_if_pytorch_sees_a_gpu(seen, monkeypatch):
    def missing():
        raise faltung.DeviceError("there is no driver")

    cuda = types.SimpleNamespace(is_available=lambda: seen > 0, device_count=lambda: seen)
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(faltung, "gpus", missing)
    survey = gpus.survey()
    assert list(survey.lines()) == ["none: there is no driver"]
    problems = [one.problem for one in findings._gpus(types.SimpleNamespace(gpus=survey))]
    expected = "PyTorch sees 2 GPUs that Faltung cannot use: there is no driver."
    assert problems == [expected] * bool(seen)


def test_the_benchmark_works_on_the_emulated_library():
    names = (
        "ends_with_one_table_of_all_rows",
        "takes_lines_and_gradients",
        "races_fcn32s_under_accelerate",
    )
    assert run_on_the_emulated_gpu(*(f"test_bench_cuda.py::test_it_{name}" for name in names)) == []
