"""Show the CPU, the kernels and the threads that calls use."""

import argparse

import faltung


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    print(faltung.info())
    return 0
