"""The command loses nothing and misreads nothing."""

import os
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from torch import nn

from faltung._bench import architectures
from faltung._cli import main
from support import assert_close, noise


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs one in a new folder, and gives its output or its error."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", noise(1, 3, 8, 8))
    for channels in (1, 3, 4, 5):
        np.save(f"same{channels}.npy", np.eye(channels, dtype=np.float32)[..., None, None])

    def run(words, status=0):
        assert main(words.split()) == status
        return capsys.readouterr()[status != 0]

    return run


def export(*layers):
    architectures.export(nn.Sequential(*layers).eval(), torch.randn(1, 3, 8, 8), Path("m.onnx"))


def deep(*shape):
    return np.random.default_rng(0).integers(0, 65536, shape, np.uint16)


@pytest.mark.parametrize("output", ["x.npy", "./same3.npy", "link.npy", "hard.npy"])
def test_an_input_is_never_replaced(command, output):
    os.symlink("x.npy", "link.npy")
    os.link("x.npy", "hard.npy")
    before = Path(output).read_bytes()
    assert "would replace an input" in command(f"conv x.npy same3.npy -o {output}", 2)
    assert Path(output).read_bytes() == before


def test_run_does_not_replace_an_input(command):
    export(nn.ReLU())
    assert "would replace an input" in command("run m.onnx x.npy -o x.npy", 2)


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_a_replaced_file_keeps_its_mode(command, mode):
    Path("y.npy").touch()
    Path("y.npy").chmod(mode)
    command("conv x.npy same3.npy -o y.npy")
    assert Path("y.npy").stat().st_mode & 0o777 == mode


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
@pytest.mark.parametrize("bands", [3, 4])
def test_every_bit_of_a_deep_image_is_read(command, name, bands):
    samples = deep(6, 7, bands)
    if name.endswith("png"):
        Path(name).write_bytes(imagecodecs.png_encode(samples))
    else:
        tifffile.imwrite(name, samples, photometric="rgb")
    command(f"conv {name} same{bands}.npy -o y.npy")
    assert np.array_equal(np.rint(np.load("y.npy") * 65535), samples.transpose(2, 0, 1))


def test_every_band_and_page_of_a_tiff_is_read(command):
    samples = deep(2, 6, 7, 5)
    tifffile.imwrite("bands.tif", samples, photometric="minisblack", planarconfig="contig")
    command("conv bands.tif same5.npy -o y.npy")
    assert np.array_equal(np.rint(np.load("y.npy") * 65535), samples.transpose(0, 3, 1, 2))
    assert "5 bands" in command("conv bands.tif same3.npy -o y.npy", 2)


def test_what_cannot_be_read_whole_is_refused(command):
    Path("deep.ppm").write_bytes(b"P6 7 6 65535\n" + deep(6, 7, 3).tobytes())
    assert "more than 8 bits" in command("conv deep.ppm same3.npy -o y.npy", 2)
    tifffile.imwrite("cut.tif", deep(4, 60, 70), photometric="minisblack")
    Path("cut.tif").write_bytes(Path("cut.tif").read_bytes()[:20000])
    assert "cut.tif" in command("conv cut.tif same1.npy -o y.npy", 2)


def photoshop_file(channels):
    header = struct.pack(">4sH6xHIIHH14x", b"8BPS", 1, channels, 6, 7, 8, 3)
    return header + bytes(range(42)) * channels


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.jp2", lambda: imagecodecs.jpeg2k_encode(deep(40, 40)), None),
        ("a.jp2", lambda: imagecodecs.jpeg2k_encode(np.uint8(deep(40, 40, 3))), None),
        ("a.jp2", lambda: imagecodecs.jpeg2k_encode(deep(40, 40, 3)), "samples of 16 bits"),
        ("a.jp2", lambda: imagecodecs.jpeg2k_encode(np.int16(deep(40, 40))), "signed samples"),
        (
            "a.j2k",
            lambda: imagecodecs.jpeg2k_encode(deep(40, 40) >> 4, bitspersample=12),
            "samples of 12 bits",
        ),
        ("a.pgm", lambda: b"P5 7 6 255\n" + bytes(42) + b"\n", None),
        ("a.pgm", lambda: (b"P5\n# Scan\n7 6\n255\n" + bytes(42)) * 2, "further images"),
        ("a.psd", lambda: photoshop_file(3), None),
        ("a.psd", lambda: photoshop_file(5), "extra channels"),
    ],
)
def test_a_file_is_refused_only_if_part_of_it_would_be_lost(command, name, contents, message):
    Path(name).write_bytes(contents())
    said = command(f"conv {name} same3.npy -o y.npy", 2 if message else 0)
    assert (message or "y.npy") in said


@pytest.mark.parametrize(("step", "status"), [(1, 2), (2, 0)])
def test_a_tiffs_subifd_is_skipped_only_if_it_is_a_smaller_level(command, step, status):
    with tifffile.TiffWriter("a.tif") as file:
        file.write(deep(8, 8), subifds=1, metadata=None)
        file.write(deep(8, 8)[::step, ::-step], metadata=None)
    assert ("SubIFDs" if status else "y.npy") in command("conv a.tif same1.npy -o y.npy", status)


def test_transparency_is_not_dropped_in_silence(command):
    Image.new("RGBA", (4, 4), (255, 0, 0, 0)).save("clear.png")
    assert "--alpha" in command("conv clear.png same3.npy -o y.npy", 2)
    for alpha, colour in {"white": [1, 1, 1], "black": [0, 0, 0], "drop": [1, 0, 0]}.items():
        command(f"conv clear.png same3.npy -o y.npy --alpha {alpha}")
        assert list(np.load("y.npy")[:, 0, 0]) == colour


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8", "f2", ">f4", "f8"])
def test_ordinary_arrays_of_any_type_are_read(command, dtype):
    array = np.asfortranarray(np.arange(48).reshape(3, 4, 4).astype(dtype))
    np.save("any.npy", array)
    command("conv any.npy same3.npy -o y.npy")
    assert np.array_equal(np.load("y.npy"), array)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"red\ngreen\nblue\n", None),
        (b"\xef\xbb\xbfred\r\ngreen\r\nblue\r\n\r\n", None),
        (b"name\nred\ngreen\nblue\n", "3 classes, but 4 labels"),
        (b"red\ngreen\n", "3 classes, but 2 labels"),
        ("red\ngrün\nblue".encode("latin-1"), "not UTF-8"),
        ("red\ngreen\nblue".encode("utf-16"), "not UTF-8"),
    ],
)
def test_labels_match_the_classes_or_are_refused(command, text, message):
    export(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    np.save("x.npy", np.ones((1, 3, 8, 8), np.float32) * np.float32([9, 2, 1])[:, None, None])
    Path("labels.txt").write_bytes(text)
    said = command("run m.onnx x.npy --labels labels.txt --top 1", 2 if message else 0)
    assert (message or " 0 red\n") in said


@pytest.mark.parametrize(("last", "cut"), [(nn.Identity(), 0), (nn.Sigmoid(), 0.5)])
@pytest.mark.parametrize("scale", [0.01, 100])
def test_a_masks_threshold_follows_the_model_and_not_the_data(command, last, cut, scale):
    first = nn.Conv2d(3, 1, 1).requires_grad_(False)
    first.weight.fill_(scale)
    first.bias.fill_(0.2)
    export(first, last)
    assert f"cut at {cut}\n" in command("run m.onnx x.npy -o mask.png")
    expected = first(torch.from_numpy(np.load("x.npy")))[0, 0] > 0
    assert np.array_equal(np.asarray(Image.open("mask.png")) > 0, expected)
    assert "cut at 0.25" in command("run m.onnx x.npy -o mask.png --threshold 0.25")


class Applied(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize(
    ("last", "classes", "status"),
    [
        (lambda y: y.softmax(1), 21, 0),
        (lambda y: y.permute(0, 2, 3, 1).softmax(3), 21, 0),
        (lambda y: y[0].permute(1, 2, 0), 3, 0),
        (lambda y: y[0], 21, 2),
    ],
)
def test_a_masks_classes_are_found_in_either_layout(command, last, classes, status):
    """With 21 classes of 16x12, both readings have about the image's proportions."""
    first, x = nn.Conv2d(3, classes, 1, stride=32), torch.from_numpy(noise(1, 3, 500, 380))
    architectures.export(nn.Sequential(first, Applied(last)).eval(), x, Path("m.onnx"))
    np.save("x.npy", x)
    said = command("run m.onnx x.npy -o mask.png", status)
    if status:
        assert "which axis" in said
    else:
        assert np.array_equal(np.asarray(Image.open("mask.png")), first(x)[0].argmax(0))


def test_another_size_is_refused_until_its_axes_are_freed(command):
    export(nn.ReLU())
    np.save("wide.npy", wide := noise(1, 3, 8, 20))
    assert "--free" in command("run m.onnx wide.npy -o y.npy", 2)
    command("run m.onnx wide.npy -o y.npy --free 2,3")
    assert_close(np.load("y.npy"), np.maximum(wide, 0))
