"""Checks the types of plain arguments, since the native module's errors would not name them."""

from __future__ import annotations

import operator
from numbers import Real
from typing import Any


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise mismatch(name, value, "an integer") from None


def real(name: str, value: Any) -> float:
    if not isinstance(value, Real):
        raise mismatch(name, value, "a number")
    return float(value)


def flag(name: str, value: Any) -> bool:
    """Accepts only True or False, since `bool` would take the string "no" for yes."""
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise mismatch(name, value, "True or False")
    return bool(value)


def string(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise mismatch(name, value, "a string")
    return value


def mismatch(name: str, value: Any, wanted: str) -> TypeError:
    return TypeError(f"{name} is {shown(value)}; it must be {wanted}")


def gpu_type_error(name: str, dtype: Any, cast: str) -> TypeError:
    return TypeError(
        f"{name} is {dtype}; on a GPU it must be float32, float16 or bfloat16: "
        f"cast it with {name}.{cast}"
    )


def shown(value: Any) -> str:
    """Describes a value in a few words, since an array or a network would fill the screen."""
    text = repr(value)
    if len(text) <= 60 and "\n" not in text:
        return text
    if callable(value) and hasattr(value, "__name__"):
        return f"{getattr(value, '__module__', None)}.{value.__name__}".removeprefix("None.")
    return f"a {kind_name(value)}"


def kind_name(value: Any) -> str:
    kind = type(value)
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}".removeprefix("builtins.")
