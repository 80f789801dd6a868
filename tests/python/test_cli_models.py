"""`faltung run`, `profile`, `tune` and `bench` on ONNX files."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from torch import nn
from torchvision import transforms

from faltung._bench import architectures
from faltung._cli import main
from support import assert_close, noise


@pytest.fixture(scope="module")
def nets(tmp_path_factory):
    torch.manual_seed(0)
    folder, x = tmp_path_factory.mktemp("nets"), torch.randn(1, 3, 32, 32)
    maps = nn.Conv2d(3, 10, 3, padding=1).eval()
    classes = nn.Sequential(maps, nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()
    architectures.export(maps, x, folder / "maps.onnx", free=True)
    architectures.export(classes, x, folder / "classes.onnx")
    architectures.export(nn.Identity(), x, folder / "same.onnx", free=True)
    return folder, maps.requires_grad_(False)


@pytest.fixture
def run(nets, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(data.chelsea()).save("cat.png")

    def command(name, model, *words, status=0):
        assert main([name, str(nets[0] / f"{model}.onnx"), *words]) == status
        return capsys.readouterr()[status != 0]

    return command


def test_an_array_gives_an_array_and_a_mask(run, nets):
    np.save("x.npy", x := noise(3, 9, 14, dtype=np.float64))
    expected = nets[1](torch.from_numpy(x).float()[None])
    run("run", "maps", "x.npy", "-o", "y.npy")
    run("run", "maps", "x.npy", "-o", "mask.png")
    assert_close(np.load("y.npy"), expected)
    assert np.array_equal(Image.open("mask.png"), expected[0].argmax(0))


def test_a_photograph_is_prepared_as_torchvision_does(run):
    run("run", "same", "cat.png", "--resize", "64", "--crop", "56", "--imagenet", "-o", "y.npy")
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    steps = [transforms.Resize(64), transforms.CenterCrop(56), transforms.ToTensor(), normalize]
    expected = transforms.Compose(steps)(Image.open("cat.png"))
    assert np.abs(np.load("y.npy")[0] - expected.numpy()).max() < 0.02  # It rounds to bytes.


def test_grey_transparent_and_rotated_photographs(run):
    cat, exif = Image.open("cat.png"), Image.Exif()
    exif[0x0112] = 6
    cat.rotate(90, expand=True).save("rotated.png", exif=exif)
    cat.convert("RGBA").save("rgba.png")
    cat.convert("L").save("grey.png")
    run("run", "same", "cat.png", "rotated.png", "rgba.png", "grey.png", "-o", "y.npy")
    assert all(
        np.array_equal(np.load(f"y-{name}.npy"), np.load("y-cat.npy"))
        for name in ("rotated", "rgba")
    )
    assert_close(np.load("y-grey.npy")[0], [np.asarray(cat.convert("L")) / 255] * 3)


def test_the_top_classes_have_their_names(run, tmp_path):
    (tmp_path / "labels.txt").write_text("\r\n".join("abcdefghij"), "utf-8-sig")
    run("run", "classes", "cat.png", "-o", "scores.npy")
    lines = run("run", "classes", "cat.png", "--top", "3", "--labels", "labels.txt").splitlines()
    best = np.argsort(-np.load("scores.npy")[0])[:3]
    assert [line.split()[1:] for line in lines[1:]] == [[str(at), "abcdefghij"[at]] for at in best]


@pytest.mark.parametrize(
    ("model", "words", "message"),
    [
        ("maps", [], "give a file for each"),
        ("maps", ["cat.png", "--top", "2"], "--top needs scores"),
        ("maps", ["cat.png", "--crop", "900"], "does not fit"),
        ("maps", ["cat.png", "--mean", "1,2"], "1 or 3 numbers"),
        ("maps", ["cat.png", "-o", "cat.png"], "would replace an input"),
        ("classes", ["cat.png", "-o", "y.png"], "needs the maps"),
        ("gone", ["cat.png"], "No such file"),
    ],
)
def test_bad_input_is_named(run, model, words, message):
    assert message in run("run", model, *words, status=2)


def test_a_profile_has_algorithms_and_a_trace(run, tmp_path):
    assert "of peak" in run("profile", "classes", "cat.png", "--json", "p.json")
    assert json.loads((tmp_path / "p.json").read_text())["steps"]
    report = json.loads(
        run("profile", "maps", "--shape", "2x3x40x50", "--json", "--trace", "t.json")
    )
    (step,), (event,) = (
        report["steps"],
        json.loads((tmp_path / "t.json").read_text())["traceEvents"],
    )
    assert (step["shape"], step["flops"]) == ([2, 10, 40, 50], 2 * 2 * 10 * 40 * 50 * 27)
    assert step["share_of_peak"] > 0
    assert event["dur"] == pytest.approx(step["seconds"] * 1e6)
    assert event["args"]["algorithm"] == step["algorithm"] != ""


def test_tune_and_bench_take_a_model(run):
    assert "in=3 out=10 size=32x32" in run("tune", "classes", "--seconds", "0.1")
    checks = json.loads(
        run("bench", "classes", "--rounds", "1", "--peers", "onnxruntime", "--json")
    )["checks"]
    assert "x onnxruntime" in checks[0]["measured"]
    assert checks[1]["figures"]["error"] <= 1e-4
