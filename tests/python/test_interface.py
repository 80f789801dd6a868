"""The public names and flags are those in interface.txt. Run as a script, this prints them."""

import argparse
import dataclasses
import difflib
import inspect
import pkgutil
import typing
from pathlib import Path

import pytest
import torch

import faltung
import faltung.ndimage
import faltung.signal
import faltung.torch
from faltung import _cli

RECORD = Path(__file__).with_name("interface.txt")
MODULES = (faltung, faltung.torch, faltung.signal, faltung.ndimage)
SUBMODULES = {"ndimage", "signal", "torch"}
OPERATORS = ("conv", "conv_grad_input", "conv_grad_weight", "conv_grad_bias", "matmul")

# Only the library makes the others, so their constructors may change.
CONSTRUCTED = (faltung.Conv, faltung.Graph, faltung.LeakyRelu, faltung.Linear, faltung.MaxPool)
PROTOCOLS = ("__call__", "__iter__", "__len__")

RULES = """The public interface differs from tests/python/interface.txt.

Programs depend on all that is in that file.
- You may add a name, a field, a flag or a choice, and a parameter that has a default and is either
  the last or keyword-only. It is then promised for ever, so start a name with _ unless it must be
  public. Record it with: python tests/python/test_interface.py > tests/python/interface.txt
- You may not remove or rename anything, reorder parameters, change a default, or make an argument
  required.
"""


def signature_of(function):
    """Without the annotations, which may become more exact."""
    found = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in found.parameters.values()]
    return str(inspect.Signature(bare))


def members_of(kind):
    """By name, and without those that it inherits from Python's own classes."""
    members = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("faltung"):
            members |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
    return {name: members[name] for name in sorted(members) if name[0] != "_" or name in PROTOCOLS}


def describe_class(title, kind):
    public = [base.__name__ for base in kind.__bases__ if base.__name__[0] != "_"]
    bases = "".join(f" is a {name}" for name in public if name != "object")
    yield f"class {title}{signature_of(kind) if kind in CONSTRUCTED else ''}{bases}"
    for name, member in members_of(kind).items():
        is_method = inspect.isfunction(member) or isinstance(member, staticmethod | classmethod)
        yield f"    {name}{signature_of(getattr(kind, name)) if is_method else ''}"


def describe_module(module):
    for name in sorted(module.__all__):
        title, value = f"{module.__name__}.{name}", getattr(module, name)
        if inspect.isclass(value):
            yield from describe_class(title, value)
        else:
            yield f"{title}{signature_of(value) if callable(value) else ''}"


def describe_argument(action):
    words = [" ".join(action.option_strings) or action.metavar or action.dest]
    if action.nargs != 0:
        counts = {None: "one", "?": "at most one", "*": "any number", "+": "one or more"}
        words.append(f"takes {counts[action.nargs]}")
        words += [f"of {' '.join(action.choices)}"] if action.choices else []
        words += ["required"] if action.required and action.option_strings else []
        words += [f"default {action.default}"] if action.default not in (None, []) else []
        words += [f"alone {action.const}"] if action.const is not None else []
    return ", ".join(words)


def parsers():
    top, commands = _cli._parsers()
    return [top, *(commands[name] for name in sorted(commands))]


def arguments_of(parser):
    """The positional ones in their order, and then the flags by their long names."""
    actions = [one for one in parser._actions if not isinstance(one, argparse._SubParsersAction)]
    return sorted(actions, key=lambda action: action.option_strings[-1:])


def describe():
    lines = ["# The public interface. test_interface.py says what may change."]
    for module in MODULES:
        lines += ["", *describe_module(module)]
    lines += ["", *(str(getattr(torch.ops.faltung, name).default._schema) for name in OPERATORS)]
    for parser in parsers():
        lines += ["", parser.prog, *(f"    {describe_argument(a)}" for a in arguments_of(parser))]
    return lines


def test_the_interface_is_as_recorded():
    recorded = RECORD.read_text().splitlines()
    if changes := list(difflib.unified_diff(recorded, describe(), "recorded", "now", lineterm="")):
        pytest.fail("\n".join([RULES, *changes]), pytrace=False)


def test_nothing_else_looks_public():
    for module in MODULES:
        names = {name for name in dir(module) if name[0] != "_"}
        assert names - {*module.__all__} == (SUBMODULES if module is faltung else set())
    modules = {found.name for found in pkgutil.iter_modules(faltung.__path__)}
    assert {name for name in modules if name[0] != "_"} == SUBMODULES


@pytest.mark.parametrize("module", MODULES)
def test_all_that_is_public_has_help_and_names_its_public_module(module):
    for value in filter(callable, map(vars(module).get, module.__all__)):
        assert value.__module__ == module.__name__
        members = members_of(value) if inspect.isclass(value) else {}
        for name, member in {value.__name__: value, **members}.items():
            if name[0] != "_" and (callable(member) or isinstance(member, property)):
                assert member.__doc__, f"{value.__name__}: {name}"
        if dataclasses.is_dataclass(value):
            assert not value.__doc__.startswith(f"{value.__name__}(")  # That one is generated.
            assert typing.get_type_hints(value)


def test_every_flag_has_help_and_none_is_abbreviated():
    for parser in parsers():
        assert [action.dest for action in arguments_of(parser) if not action.help] == []
        assert parser.format_help()
    with pytest.raises(SystemExit):
        _cli.main(["info", "--thread", "1"])


if __name__ == "__main__":
    print("\n".join(describe()))
