"""Show the CPU, the kernels and the threads that calls use, the GPUs, and the C interface."""

import argparse
from pathlib import Path

import faltung
from faltung import _native
from faltung._doctor import gpus


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    print(faltung.info())
    for line in gpus.survey().lines():
        print(f"{'gpu':16}{line}")
    folder = Path(_native.__file__).parent
    print(f"{'c headers':16}{folder / 'include'}")
    print(f"{'c library':16}{next((folder / 'lib').glob('libfaltung.*'))}")
    return 0
