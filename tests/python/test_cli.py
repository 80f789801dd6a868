"""The faltung command."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import faltung
import faltung.torch
import targets
from faltung._bench import (
    compiled_steps,
    networks,
    peers,
    plot,
    race,
    random_problems,
    summary,
    workloads,
)
from faltung._bench.lines import Line
from faltung._bench.peers.numpy import describe_blas
from faltung._bench.problem import parse
from faltung._bench.results import Entry, Machine, RowResult, Run
from faltung._cli import main
from support import assert_close, noise


@pytest.fixture(autouse=True)
def _in_a_folder_with_arrays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", noise(2, 3, 9, 9))
    np.save("w.npy", noise(4, 3, 3, 3))
    np.save("identity.npy", np.eye(3, dtype=np.float32)[..., None, None])


def test_conv_takes_its_options():
    np.save("b.npy", noise(4))
    options = "--bias b.npy --stride 1x2 --padding 2:0x1 --padding-mode reflect --activation relu"
    assert main(f"conv x.npy w.npy -o y.npy {options}".split()) == 0
    arrays = map(np.load, ("x.npy", "w.npy", "b.npy"))
    expected = faltung.conv2d(
        *arrays, (1, 2), ((2, 0), 1), padding_mode="reflect", activation="relu"
    )
    assert_close(np.load("y.npy"), expected)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "I;16", "CMYK"])
def test_conv_reads_any_kind_of_image(mode):
    gray = np.arange(0, 240, 20, np.uint8).reshape(3, 4)
    deep = Image.fromarray(gray.astype(np.uint16) * 257)
    (deep if mode == "I;16" else Image.fromarray(gray).convert(mode)).save("photo.tiff")
    assert main(["conv", "photo.tiff", "identity.npy", "-o", "y.npy"]) == 0
    assert_close(np.load("y.npy"), np.stack([gray / 255] * 3))


def test_conv_turns_a_photograph_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save("photo.jpg", exif=exif)
    assert main(["conv", "photo.jpg", "identity.npy", "-o", "maps.png"]) == 0
    assert Image.open("maps.png").size == (2 * 4 + 1, 2 * 8 + 1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("conv absent.npy w.npy -o y.npy", "absent.npy: No such file"),
        ("conv cut.npy w.npy -o y.npy", "cut.npy cannot be read"),
        ("conv y.npy w.npy -o z.npy", "neither a .npy file nor a readable image"),
        ("conv x.npy y.npy -o z.npy", "y.npy is not a .npy file"),
        ("conv x.npy w.npy -o y.npy --stride 0", "stride is 0"),
        ("conv x.npy w.npy -o y.npy --algorithm pointwise", "needs a kernel of size 1"),
        ("conv x.npy w.npy -o absent/y.npy", "no directory absent"),
        ("conv x.npy w.npy -o y.jpg", "must be a .npy or a .png"),
        ("conv x.npy w.npy -o y.txt", "must be a .npy or a .png"),
        ("demo -o y.npy", "must be a .png"),
        ("explain conv in=3", "'out=...'"),
        ("tune", "name a problem"),
        ("tune conv in=3", "'out=...'"),
        ("tune --log y.npy", "names no problem"),
        ("tune stem --seconds 0", "--seconds is 0"),
        ("tune stem --algorithm fft", "leaves nothing to choose"),
        ("bench headlin", "did you mean 'headline'?"),
        ("bench resnet-64:wieght", "did you mean 'resnet-64:weight'?"),
        ("bench resnet18:stpe", "did you mean 'resnet18:step'?"),
        ("bench unet-up:input", "only conv rows have gradients"),
        ("bench stem --peers cudnn", "'cudnn' is no peer"),
        ("bench stem --rounds 0", "--rounds is 0"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(command, message, capsys, tmp_path):
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:200])
    (tmp_path / "y.npy").write_text("precious")
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "y.npy").read_text() == "precious"


@pytest.mark.parametrize("command", ["bench", "doctor", "profile net.onnx"])
def test_json_does_not_take_the_next_argument_for_its_file(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*command.split(), "--json", "x.npy"])
    assert "'x.npy' does not end in .json" in capsys.readouterr().err


def test_flags_may_stand_between_the_other_arguments(capsys):
    assert main(["bench", "stem", "--list", "tiny-call"]) == 0
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == [
        "stem",
        "tiny-call",
    ]


def test_no_command_lists_them(capsys):
    assert main([]) == 2
    assert "Run an ONNX model" in capsys.readouterr().err


def test_demo_checks_and_draws_the_maps(capsys):
    assert main(["demo", "-o", "maps.png"]) == 0
    assert "right:" in capsys.readouterr().out
    assert Image.open("maps.png").size == (8 * 257 - 1,) * 2


@pytest.mark.parametrize(
    ("line", "libraries"),
    [
        (
            "conv in=8 out=8 size=12x12 kernel=3 bias=vector",
            set(peers.CONVOLUTION_PEERS) - {"scipy"},
        ),
        ("conv in=1 out=1 size=99 kernel=9", {"scipy"}),
        ("conv_transpose in=4 out=4 size=6x6 kernel=4 stride=2 padding=1", {"pytorch"}),
        ("matmul f64 batch=3 m=5 k=6 n=7 b=transposed", set(peers.PRODUCT_PEERS)),
    ],
)
def test_bench_races_a_line_against_the_peers(line, libraries, capsys):
    assert main(["bench", line, "--rounds", "1", "--json", "--plot", "chart.png"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert [entry for entry in row["entries"] if entry["fault"]] == []
    assert {entry["library"] for entry in row["entries"] if entry["seconds"]} > libraries
    assert row["ratio"] > 0
    assert Image.open("chart.png").format == "PNG"


@pytest.mark.parametrize(
    "problem",
    [
        "conv f16 in=4 out=4 size=9x9 kernel=3 bias=scalar pool=2 weights=prepared",
        "conv bf16 in=4 out=4 size=9 kernel=3 bias=vector residual=dense input=channels-last",
        "matmul bf16 batch=2x3 m=5 k=6 n=7 bias=scalar activation=gelu a=100,40,6,1",
        "matmul f32 m=5 k=6 n=7 b=transposed residual=dense weights=prepared",
    ],
)
def test_bench_takes_any_line_of_the_log(problem, capsys):
    logged = f"faltung: {problem} | gemm | avx2 | threads=1 workspace=0 basis=model | 0.01 ms"
    assert main(["bench", logged, "--peers", "pytorch", "--rounds", "1", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert (row["line"], row["seconds"] > 0) == (problem, True)


def test_explain_shows_the_choice_and_every_candidate(capsys):
    assert (
        main(
            [
                "explain",
                "conv",
                "in=64",
                "out=64",
                "size=56x1x56",
                "kernel=3x1x3",
                "weights=prepared",
            ]
        )
        == 0
    )
    problem, choice, *rest = capsys.readouterr().out.splitlines()
    assert problem == "conv f32 batch=1 in=64 out=64 size=56x56 kernel=3x3 weights=prepared"
    plan = faltung.explain(problem)
    assert choice.startswith(f"{plan.algorithm} on {plan.isa}, {plan.threads} thread")
    assert "of workspace" in choice
    assert "of packed weights" in choice
    for candidate, line in zip(plan.candidates, rest[2:], strict=True):
        assert line[2:].startswith(candidate.algorithm)
        assert (candidate.refused or "cycles") in line


def test_the_shortcuts_of_planning_find_the_cheapest_candidate():
    for drawn in random_problems.draw(300, 0):
        for line in (drawn.line, f"{drawn.larger} weights=prepared"):
            plan = faltung.explain(line)
            assert plan.algorithm == plan.candidates[0].algorithm, line
            assert not plan.algorithm.startswith("reference"), line


def test_a_line_is_split_and_written_back_with_its_changes():
    line = Line.of("[rank0] faltung: conv in=3 f16 out=4 size=9x9 kernel=3 | gemm | threads=2")
    assert (line.kind, line.flags, line.values["size"]) == ("conv", ("f16",), "9x9")
    changed = str(line.with_values(stride=2, size=(5, 7)))
    assert changed == "conv f16 in=3 out=4 size=5x7 kernel=3 stride=2"
    assert parse(changed)["operands"]["out"][0] == (1, 4, 2, 3)


def test_a_sweep_is_seeded_and_checked(capsys, monkeypatch):
    monkeypatch.setattr(random_problems, "_MAX_FLOPS", 1e7)
    assert main(["bench", "--sweep", "3", "--seed", "1", "--rounds", "1", "--json"]) == 0
    probes = json.loads(capsys.readouterr().out)["sweep"]
    assert [probe["line"] for probe in probes] == [one.line for one in random_problems.draw(3, 1)]
    assert all(probe["ratio"] > 0 and probe["fault"] is None for probe in probes)


def test_bench_does_not_time_a_wrong_result(monkeypatch):
    monkeypatch.setattr(faltung.Linear, "__call__", lambda self, x: np.ones((5, 7), np.float32))
    result = race.race(workloads.Row("", "", "matmul m=5 k=6 n=7"), race.Settings(1, 1))
    assert result.failed
    assert result.ours is None


def test_every_workload_is_a_problem_with_kernels():
    assert workloads.all_rows()
    for row in workloads.all_rows():
        assert not faltung.explain(row.line).algorithm.startswith("reference"), row.name


def test_the_backward_suite_has_both_gradients_of_its_rows():
    forward = workloads.select(["dense", "transform", "grouped"]).rows
    backward = workloads.select(["backward"]).rows
    assert forward
    for row, by_input, by_weight in zip(forward, backward[::2], backward[1::2], strict=True):
        shapes = [
            [parse(one.line)["operands"][name][0] for name in ("input", "weight", "out")]
            for one in (row, by_input, by_weight)
        ]
        assert shapes[0] == shapes[1][::-1] == shapes[2], row.name
    for row in backward:
        for line in workloads.as_raced(row):
            assert not faltung.explain(line).algorithm.startswith("reference"), line


def test_backward_and_training_run_only_on_request():
    default = workloads.select([])
    assert not any(row.gradient for row in default.rows)
    assert default.training == ()
    assert workloads.select(["training"]).training == workloads.TRAINING


@pytest.mark.parametrize(
    ("word", "count"),
    [
        ("resnet-skip-256:backward", 2),
        ("conv_grad_weight f64 batch=2 in=4 out=6 size=9 kernel=3 stride=2 dilation=2 groups=2", 1),
        ("conv_grad_weight f16 in=3 out=8 size=9x9 kernel=3 padding=1:2 padding_mode=reflect", 1),
    ],
)
def test_bench_races_gradients_against_pytorch_in_both_layouts(word, count, capsys):
    assert main(["bench", word, "--rounds", "1", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert len(rows) == count
    for row in rows:
        timed = [entry["library"] for entry in row["entries"] if entry["seconds"]]
        assert timed == ["faltung", "faltung", "pytorch", "pytorch"]


def test_a_weight_gradient_in_a_log_is_explained_and_tuned(capsys, tmp_path):
    line = "conv_grad_weight f32 batch=2 in=3 out=8 size=9x9 kernel=3x3 padding=1"
    (tmp_path / "log").write_text(f"epoch 1\nfaltung: {line} | gemm | avx2 | 0.01 ms\n")
    for command in (f"explain {line}", "tune --log log --seconds 0.05", f"tune {line}"):
        assert main(command.split()) == 0
        assert capsys.readouterr().out.splitlines()[0] == line


@pytest.fixture
def _short_signals(monkeypatch):
    example = torch.randn(4, 1, 64, 1)
    monkeypatch.setattr(networks, "example_for", lambda *_: example)


@pytest.mark.usefixtures("_short_signals")
def test_a_training_step_is_checked_and_raced_in_both_formats(capsys):
    assert main(["bench", "signal-column:step", "--rounds", "1", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    best, first, last, _, _ = results["checks"]
    step, loss, gradients = targets.compare(results)
    assert (step.name, step.target) == ("signal-column:step", "training_lead >= 1.2")
    assert all("x pytorch's" in check["measured"] for check in (best, first, last))
    assert (loss.verdict, gradients.verdict) == ("met", "met")


@pytest.mark.usefixtures("_short_signals")
def test_a_compiled_step_is_checked_raced_and_weighed(monkeypatch, capsys):
    monkeypatch.setattr(compiled_steps, "_COMPILER", "aot_eager")  # Inductor takes 20 s.
    assert main(["bench", "signal-column:compiled", "--rounds", "1", "--json"]) == 0
    lines = list(targets.compare(json.loads(capsys.readouterr().out)))
    wanted = ["training_lead >= 6", "first_step_lead >= 1", "step_memory <= 1"]
    assert [line.target for line in lines[:3]] == wanted
    assert [line.verdict for line in lines[3:]] == ["met"] * 3


@pytest.mark.usefixtures("_short_signals")
def test_a_training_step_with_wrong_gradients_is_not_timed(monkeypatch, capsys):
    def spoil(model):
        model[1].weight.register_hook(torch.neg)

    monkeypatch.setattr(faltung.torch, "accelerate", spoil)
    assert main(["bench", "signal-column:step", "--rounds", "1", "--json"]) == 1
    checks = json.loads(capsys.readouterr().out)["checks"]
    assert [check["wrong"] for check in checks] == [False, True]


@pytest.mark.parametrize("step", [1, -1])
def test_bench_names_numpys_blas_rather_than_scipys(step, monkeypatch):
    loaded = [
        {"user_api": "blas", "internal_api": "openblas", "version": version, "filepath": path}
        for version, path in [("1", "/site/scipy.libs/blas.so"), ("2", "/site/numpy.libs/blas.so")]
    ]
    monkeypatch.setattr("threadpoolctl.threadpool_info", lambda: loaded[::step])
    assert describe_blas() == "openblas 2"


def run_with(*ratios):
    def row(name, ratio):
        entries = (Entry("faltung", "function", 1.0), Entry("numpy", "", ratio))
        return RowResult("square", str(name), "", 1, 1.0, ("function",), entries)

    machine = Machine("", "", "", 2, "standard", {}, {}, None)
    return Run(machine, [row(*numbered) for numbered in enumerate(ratios)])


def test_one_big_win_cannot_carry_a_suite():
    (check,) = summary.summarise(run_with(1000, 0.2))
    assert check.measured == "mean 1.00x, worst 0.20x, on 2 of 6 rows"


@pytest.mark.parametrize(("count", "columns"), [(1, 1), (25, 1), (26, 2), (73, 3)])
def test_a_chart_shows_each_row_once(count, columns):
    ratios = [(1 + row) / 8 for row in range(count)]
    panels = plot.draw(run_with(*ratios)).axes
    assert len(panels) == columns
    names = [label.get_text() for axes in panels for label in axes.get_yticklabels()]
    assert names == [str(row) for row in range(count)]
    assert [bar.get_x() + bar.get_width() for axes in panels for bar in axes.patches] == ratios
