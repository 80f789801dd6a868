"""What the doctor knows about the machine, as data that `dataclasses.asdict` turns into JSON."""

from __future__ import annotations

import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import faltung
from faltung._doctor import gpus, libraries
from faltung._doctor.speeds import MIN_WORKSPACE, Limits, Speed, measure_limits, measure_speeds

_RELEVANT = re.compile(r"(FALTUNG|OMP|GOMP|KMP|OPENBLAS|GOTO|MKL|BLIS|VECLIB|DNNL|ONEDNN|ATEN)_")


@dataclass(frozen=True)
class Facts:
    faltung: faltung.Info
    variables: dict[str, str]  # The environment variables that steer one of the libraries.
    huge_pages: str | None  # Linux's setting for huge pages: "always", "madvise" or "never".
    numpy: libraries.Package
    pytorch: libraries.Package
    gpus: gpus.Gpus
    # The limits of one core with the best instruction set, even if another is in use.
    one_core: Limits
    all_cores: Limits
    speeds: list[Speed]
    warnings: list[str]  # The warnings that came up while these facts were gathered.

    def speed(self, library: str, work: str) -> Speed | None:
        return next(
            (one for one in self.speeds if (one.library, one.work) == (library, work)), None
        )


def gather() -> Facts:
    info = faltung.info()
    variables = {name: value for name, value in sorted(os.environ.items()) if _RELEVANT.match(name)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        numpy, pytorch = libraries.survey()
        # This follows PyTorch's import, so that both use the CUDA libraries that it brings.
        found = gpus.survey()
        one_core, all_cores = (measure_limits(n, "auto") for n in (1, info.cores))
        # A forced algorithm may refuse this work, and tuning would write to the user's file.
        with faltung.options(
            algorithm="auto",
            tune=False,
            workspace_limit=max(info.workspace_limit, MIN_WORKSPACE),
        ):
            measured = measure_speeds(with_torch=pytorch.fault is None)
    messages = [str(one.message).strip() for one in caught if one.category is RuntimeWarning]
    return Facts(
        info,
        variables,
        _huge_pages(),
        numpy,
        pytorch,
        found,
        one_core,
        all_cores,
        measured,
        list(dict.fromkeys(messages)),
    )


def _huge_pages() -> str | None:
    try:
        text = Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text()
    except OSError:
        return None
    return text.partition("[")[2].partition("]")[0] or None
