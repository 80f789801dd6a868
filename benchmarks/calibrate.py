"""Fits the cost model's rates to the times of all solvers on random problems.

`time` adds a sample from this machine to a file. `fit` rewrites src/solvers/rates.hpp from the
samples, on the machine that took them. The rates also steer the blocking, so alternate the two.
With --table, both steps are for another of the headers, and take its instruction set alone.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

import faltung
from faltung._bench import random_problems
from faltung._bench.lines import Line

ROOT = Path(__file__).resolve().parent.parent
COMMON = ROOT / "src/solvers/rates.hpp"
TABLES = {
    "avx2": ("avx2", ROOT / "src/solvers/avx2_rates.hpp"),
    "full-width": ("avx512", ROOT / "src/solvers/full_width_rates.hpp"),
}
RATE = re.compile(r"((?:double |\.)(\w+) =\s+)([\d.e+-]+)(?=[;,])")

Sample = dict[str, Any]  # "isa", "line", and "seconds" by algorithm.
Vector = NDArray[np.float64]

# These steer a solver away from bad blockings, or towards ones that suit more cores, so the sample
# says little about them.
FIXED = ("fft_far", "gemm_band", "gemm_reread", "gradient_many_cores")
# The check of a weight gradient has far less to do on the sample's noise than on the operands of a
# trained network. The headers have the rates for those, and these stand in for them here.
ON_NOISE = {"gradient_check": 0.001, "gradient_check_pixels": 12.0}
RESTRAINT = 0.06  # How strongly a rate that the sample says little about is held where it is.


def read_rates(header: Path) -> dict[str, float]:
    return {name: float(value) for _, name, value in RATE.findall(header.read_text())}


def write_rates(header: Path, rates: dict[str, float]) -> None:
    def rounded(match: re.Match[str]) -> str:
        value = rates[match[2]]
        return f"{match[1]}{float(f'{value:.3g}') if value >= 1e-4 else 0:g}"

    header.write_text(RATE.sub(rounded, header.read_text()))


def ask(tool: Path, mode: str, rates: Vector, samples: list[Sample]) -> list[dict[str, Vector]]:
    lines = [" ".join(map(str, rates)), *(f"{one['isa']} {one['line']}" for one in samples)]
    output = subprocess.check_output([tool, mode], input="\n".join(lines), text=True)
    entries = [[entry.split() for entry in line.split(";")[:-1]] for line in output.splitlines()]
    return [{name: np.array(rest, float) for name, *rest in line} for line in entries]


def network_layer(generator: random.Random) -> str:
    """The sizes of real networks are round, and problems drawn over all sizes seldom are."""
    pick = generator.choice
    while True:
        channels = [pick([3, 16, 24, 32, 64, 64, 96, 128, 192, 256, 384, 512, 1024]) for _ in "io"]
        size, kernel = pick([7, 14, 20, 28, 40, 56, 80, 112, 160, 224]), pick([1, 3, 3, 3, 5, 7])
        batch, stride, groups = pick([1, 1, 1, 2, 8]), pick([1, 1, 1, 2]), 1
        if generator.random() < 0.2:
            channels[1] = groups = channels[0]
        flops = 2 * batch * channels[0] * channels[1] // groups * (size * kernel // stride) ** 2
        if 1e6 < flops < 5e9:
            return (
                f"conv batch={batch} in={channels[0]} out={channels[1]} size={size}x{size} "
                f"kernel={kernel} stride={stride} padding={kernel // 2} groups={groups} bias=vector"
                + pick(["", " input=channels-last"])
            )


def training_layer(generator: random.Random) -> str:
    """A weight gradient sums over the whole batch, so its batches are those of training."""
    pick = generator.choice
    while True:
        inputs = pick([1, 3, 8, 16, 24, 32, 48, 64, 96, 128, 144, 192, 256, 384, 512, 1024])
        outputs = min(
            max(round(inputs * pick([1 / 4, 1 / 2, 1, 1, 1, 2, 4, 6])), pick([8, 32])), 2048
        )
        size, kernel = (
            pick([4, 7, 8, 14, 16, 28, 32, 56, 64, 112, 128]),
            pick([1, 1, 3, 3, 3, 5, 7]),
        )
        batch, stride, groups = (
            pick([1, 2, 4, 8, 16, 32, 64]),
            pick([1, 1, 1, 2]),
            pick([1] * 9 + [8]),
        )
        if generator.random() < 0.15:
            outputs = groups = inputs
        flops = 2 * batch * inputs * outputs // groups * (size * kernel // stride) ** 2
        fits = batch * size**2 * max(inputs, outputs) < 2e7 and inputs * outputs * kernel**2 < 1e7
        if 1e7 < flops < 1e10 and fits and inputs % groups == outputs % groups == 0:
            return (
                f"conv_grad_weight batch={batch} in={inputs} out={outputs} size={size}x{size} "
                f"kernel={kernel} stride={stride} padding={kernel // 2} groups={groups}"
                + pick(["", " input=channels-last", " input=channels-last"])
            )


def network_product(generator: random.Random) -> str:
    while True:
        m = round(2 ** generator.uniform(2, 12))
        k, n = (generator.choice([64, 128, 256, 384, 512, 768, 1024, 1536, 3072]) for _ in "kn")
        if m * k * n < 3e9:
            return f"matmul m={m} k={k} n={n}" + generator.choice(["", " weights=prepared"])


def draw(count: int, seed: int, isas: list[str], gradient_share: float) -> Iterator[Sample]:
    generator = random.Random(seed)
    for drawn in random_problems.draw(count, seed):
        share = generator.random()
        from_network = network_layer if share < 0.2 else network_product
        line = Line.of(from_network(generator) if share < 0.3 else drawn.line)
        if line.kind == "conv" and generator.random() < gradient_share:
            plain = str(line).replace("conv", "conv_grad_weight").replace(" bias=vector", "")
            line = Line.of(training_layer(generator) if generator.random() < 0.7 else plain)
        elif gradient_share == 1:
            line = Line.of(training_layer(generator))
        elif line.kind != "matmul" and generator.random() < 0.5:
            line = line.with_values(weights="prepared")
        if line.values.get("input") == "channels-last":
            line = line.with_values(output="channels-last")
        yield {"isa": generator.choice([isas[0], *isas]), "line": str(line)}


class Fit:
    """The model as a linear function of the rates, near the given ones."""

    def __init__(self, tool: Path, rates: Vector, samples: list[Sample]) -> None:
        with ThreadPoolExecutor() as pool:
            pieces = [samples[at : at + 100] for at in range(0, len(samples), 100)]
            answers = pool.map(lambda piece: ask(tool, "slopes", rates, piece), pieces)
            bids = [one for piece in answers for one in piece]
        self.rates, self.samples = rates, samples
        self.rows = [
            (number, name)
            for number, sample in enumerate(samples)
            for name in sample["seconds"]
            if name in bids[number] and not name.startswith("reference")
        ]
        table = np.array([bids[number][name] for number, name in self.rows])
        self.costs, self.slopes = table[:, 0], table[:, 1:]
        self.problem = np.unique([number for number, _ in self.rows], return_inverse=True)[1]
        self.times = np.log([samples[number]["seconds"][name] for number, name in self.rows])
        self.behind = self.times - self._least(self.times)
        self.weights = np.exp(-self.behind)  # An error matters most among the fastest.

    def _least(self, values: Vector) -> Vector:
        least = np.full(self.problem.max() + 1, np.inf)
        np.minimum.at(least, self.problem, values)
        return least[self.problem]

    def errors(self, rates: Vector) -> Vector:
        costs = np.maximum(self.costs + self.slopes @ (rates - self.rates), self.costs / 20)
        return np.log(costs) - self.times

    def within_problems(self, errors: Vector) -> Vector:
        """Only these errors change a choice, and they are free of the machine's moods."""
        means = np.bincount(self.problem, errors * self.weights) / np.bincount(
            self.problem, self.weights
        )
        return errors - means[self.problem]

    def regrets(self) -> Vector:
        """The time of each problem's choice over its best."""
        return np.exp(self.behind[self.costs == self._least(self.costs)])

    def scale(self) -> float:
        """The logarithm of the typical cost of a second."""
        return float(np.median(self.errors(self.rates)))

    def solve(self, free: NDArray[np.bool_], held_scale: float) -> Vector:
        """The scale of the costs is held, since it decides how much work is worth a thread."""
        # A step is measured by the rate itself or, if that is near 0, by what would show.
        effect = np.quantile(np.abs(self.slopes) / self.costs[:, None], 0.99, axis=0)
        scale = np.maximum(self.rates, 0.1 / np.maximum(effect, 1e-4))[free]

        def moved(steps: Vector) -> Vector:
            rates = self.rates.copy()
            rates[free] += steps * scale
            return rates

        def residuals(steps: Vector) -> Vector:
            errors = self.errors(moved(steps))
            relative = self.within_problems(errors) * self.weights
            absolute = 0.3 * (errors - held_scale) * self.weights
            return np.concatenate([relative, absolute, 5 * RESTRAINT * steps])

        bounds = (np.maximum(-0.5 * self.rates[free] / scale - 1e-9, -0.7), 2)
        start = np.zeros(len(scale))
        return np.maximum(
            moved(
                least_squares(
                    residuals, start, bounds=bounds, loss="soft_l1", f_scale=0.2, max_nfev=12
                ).x
            ),
            0,
        )

    def __str__(self) -> str:
        regrets = self.regrets()
        spread = np.average(
            np.abs(self.within_problems(self.errors(self.rates))), weights=self.weights
        )
        return (
            f"choice over best: mean {regrets.mean():.3f}, {np.mean(regrets > 1.3):.1%} above 1.3, "
            f"worst {regrets.max():.2f}; mean error within a problem {spread:.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("time", "fit"))
    parser.add_argument("samples", type=Path, help="a file of JSON lines")
    parser.add_argument("--count", type=int, default=1500, help="problems to time")
    parser.add_argument("--seed", type=int, default=1000, help="keep apart from the benchmark's")
    parser.add_argument("--rounds", type=int, default=3, help="of fitting")
    parser.add_argument("--tool", type=Path, default=ROOT / "build/cpp/faltung_rates")
    parser.add_argument("--table", choices=TABLES, help="full-width is for 512-bit units")
    parser.add_argument("--gradients", action="store_true", help="time only weight gradients")
    parser.add_argument("--only", nargs="+", default=[""], help="prefixes of the rates to fit")
    args = parser.parse_args()
    only_isa, header = TABLES.get(args.table, (None, COMMON))
    own = read_rates(header)
    named = read_rates(COMMON) | own | ON_NOISE
    rates = np.array(list(named.values()))
    if args.step == "time":
        isas = [isa for isa in faltung.info().available_isas if isa != "baseline"] or ["baseline"]
        samples = list(
            draw(
                args.count,
                args.seed,
                [only_isa] if only_isa else isas,
                1 if args.gradients else 0.15,
            )
        )
        with args.samples.open("a") as file:
            for sample, times in zip(samples, ask(args.tool, "time", rates, samples), strict=True):
                print(
                    json.dumps(sample | {"seconds": {k: v[0] for k, v in times.items()}}), file=file
                )
        return
    samples = [json.loads(line) for line in args.samples.read_text().splitlines()]
    if args.table == "full-width":  # Its cost is for rectified maps there, and not for noise.
        for sample in samples:
            sample["seconds"].pop("direct-paired", None)
    print(fit := Fit(args.tool, rates, samples))
    scale = fit.scale()
    held = (*FIXED, *ON_NOISE)
    free = [name for name in own if name.startswith(tuple(args.only)) and name not in held]
    for _ in range(args.rounds):
        rates = fit.solve(np.isin(list(named), free), scale)
        print(fit := Fit(args.tool, rates, samples))
    write_rates(
        header, own | {name: rate for name, rate in zip(named, rates, strict=True) if name in free}
    )


if __name__ == "__main__":
    main()
