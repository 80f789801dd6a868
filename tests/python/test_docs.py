"""The manual's examples run, and its links lead somewhere.

A comment on the line before a block makes an exception: `<!-- not run: why -->`, or
`<!-- quoted from PATH -->` for a piece of that file. julia/test/docs.jl runs the Julia blocks.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from PIL import Image

import faltung
from faltung._cli import main

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "cpp"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)? *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    page: Path
    note: str
    language: str
    code: str


BLOCKS = [
    Block(page, note, language, textwrap.dedent(code))
    for page in PAGES
    for note, language, code in BLOCK.findall(page.read_text())
]


def examples(*languages):
    return [block for block in BLOCKS if block.language in languages and not block.note]


# Other shell blocks build or test the checkout, which CI does.
COMMANDS = [block for block in examples("sh") if re.search("^faltung ", block.code, re.MULTILINE)]


def pages_with(language):
    return list(dict.fromkeys(block.page for block in examples(language)))


def name_of(value):
    return getattr(value, "page", value).stem


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def write_model(path, result, nodes):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        net (float[n, 3, h, w] image) => ({result} y)
        <float[2, 3, 1, 1] weight = {{1, -2, 3, -4, 5, -6}}> {{ {nodes} }}""")
    onnx.save(model, path)


@pytest.fixture
def run(tmp_path):
    """Runs a command in a folder that has small stand-ins for the files that the manual names."""
    scores = "maps = Conv(image, weight) means = GlobalAveragePool(maps) y = Flatten(means)"
    write_model(tmp_path / "resnet18.onnx", "float[n, 2]", scores)
    for name in ("fcn.onnx", "signal.onnx"):
        write_model(tmp_path / name, "float[n, 2, h, w]", "y = Conv(image, weight)")
    for name in ("photo.jpg", "cat.jpg", "dog.png", "street.jpg"):
        Image.new("RGB", (40, 30), "teal").save(tmp_path / name)
    for name in ("filters.npy", "batch.npy"):
        np.save(tmp_path / name, np.ones((4, 3, 7, 7), np.float32))
    (tmp_path / "classes.txt").write_text("cat\ndog\n")
    (tmp_path / "program.py").write_text(
        "import faltung, numpy; faltung.matmul(numpy.eye(3), numpy.eye(3))"
    )
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "FALTUNG_CACHE_DIR": str(tmp_path)}
    return lambda *command: subprocess.run(command, cwd=tmp_path, env=environment, check=True)


def test_a_block_is_run_or_says_why_not():
    for block in BLOCKS:
        if block.note:
            assert re.match(r"(not run:|quoted from|needs) \w", block.note), block
            assert block.language == "julia" or not block.note.startswith("needs"), block
        else:
            assert block.language in ("python", "sh", "c", "cpp", "julia", "text"), block
    assert COMMANDS
    assert all(examples(language) for language in ("python", "c", "cpp", "julia"))


@pytest.mark.parametrize("page", pages_with("python"), ids=name_of)
def test_the_python_examples_run(page, run):
    """In one process, since importing PyTorch takes seconds; but each has only its own names."""
    programs = [block.code for block in examples("python") if block.page == page]
    run(sys.executable, "-c", "import sys\nfor code in sys.argv[1:]: exec(code, {})", *programs)


@pytest.mark.parametrize("block", COMMANDS, ids=name_of)
def test_the_commands_run(block, run):
    run("sh", "-e", "-c", block.code)


def test_the_benchmarks_that_are_not_run_have_real_flags_and_rows():
    text = "".join(block.code for block in BLOCKS if block.note)
    lines = re.findall(r"^faltung (bench\b[^|\n]*)", text, re.MULTILINE)
    assert lines
    for line in lines:
        assert main([*shlex.split(line, comments=True), "--list"]) == 0, line


@pytest.mark.parametrize("block", examples("c", "cpp"), ids=lambda block: block.language)
def test_a_c_or_cpp_example_runs(block, run, tmp_path):
    source = tmp_path / f"example.{block.language}"
    source.write_text(block.code)
    if block.language == "c":
        build = ["cc", "-std=c99", source, f"-L{BUILD}", "-lfaltung", f"-Wl,-rpath,{BUILD}"]
    else:
        build = ["c++", "-std=c++20", source, f"-L{BUILD}", "-lfaltung-c++", "-pthread", "-ldl"]
    run(*build, f"-I{ROOT / 'include'}", "-Wall", "-Wextra", "-pedantic", "-Werror")
    run("./a.out")


def test_every_quotation_is_in_its_file():
    quotations = [block for block in BLOCKS if block.note.startswith("quoted from ")]
    assert quotations
    for block in quotations:
        source = (ROOT / block.note.removeprefix("quoted from ")).read_text()
        assert " ".join(block.code.split()) in " ".join(source.split()), block


def test_every_problem_line_is_read():
    pattern = r"^    ((?:faltung: )?(?:conv|conv_transpose|conv_grad_weight|matmul) .*)$"
    lines = [line for page in PAGES for line in re.findall(pattern, prose_of(page), re.MULTILINE)]
    assert lines
    assert all(faltung.explain(line).algorithm for line in lines)


def anchors_of(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((.*?)\)", prose_of(page))]
    broken, reached = [], set()
    for page, link in links:
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = (page.parent / file).resolve() if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {link}")
            if page.name == "README.md":
                reached.add(target)
    assert broken == []
    assert [page.name for page in PAGES[1:] if page.resolve() not in reached] == []


def test_every_solver_is_described():
    text = (ROOT / "docs" / "architecture.md").read_text()
    words = "in=1 out=1 size=8 kernel=3"
    for line in (f"conv {words}", f"conv_grad_weight {words}", "matmul m=2 k=2 n=2"):
        for candidate in faltung.explain(line).candidates:
            assert f"`{candidate.algorithm}`" in text


def test_every_gpu_solver_is_described():
    names = re.findall(r'\{"([\w-]+)", ', (ROOT / "src" / "cuda" / "library.cpp").read_text())
    text = (ROOT / "docs" / "gpu.md").read_text()
    assert "cuda-thin" in names
    assert [name for name in names if f"`{name}`" not in text] == []
