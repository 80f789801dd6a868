"""Find out why this machine is slow, and what would mend it."""

import argparse
from dataclasses import asdict

from faltung._cli import files, flags


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    # This import waits until here, so that the other commands start quickly.
    from faltung._doctor import facts, findings, report

    files.check_destination(flags.json_file(args))
    gathered = facts.gather()
    found = findings.find(gathered)
    if args.json:
        files.write_json(args.json, asdict(gathered) | {"findings": list(map(asdict, found))})
    if args.json != files.STANDARD_STREAM:
        print(report.describe(gathered, found))
    return 0
