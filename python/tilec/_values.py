"""The less common forms of scalars and compile-time parameters."""

import sys
from typing import Any

import numpy as np

from ._arrays import TYPES


def plain_number(value: Any, name: str) -> bool | int | float:
    plain = value.item() if isinstance(value, np.generic) else value
    for kind in (bool, int, float):
        if isinstance(plain, kind):
            return kind(plain)
    # Reading an array's element would wait for its device, and cut its gradient.
    advice = "; give its `.item()`" if hasattr(plain, "item") else ""
    raise TypeError(f"parameter `{name}` takes a number, not {type(value).__name__}{advice}")


def tile_expression(value: Any, name: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int | float | np.number | np.bool_):
        number = plain_number(value, name)
        if isinstance(number, float):
            return np.format_float_scientific(number, trim="0")
        return str(number).lower()
    if isinstance(value, list | tuple):
        return f"[{', '.join(tile_expression(item, name) for item in value)}]"
    if type_name(value) in TYPES:
        return TYPES[type_name(value)]
    raise TypeError(
        f"the compile-time parameter `{name}` takes a number, a list, one of Tile's element types "
        f"or an expression as text, not {value!r}"
    )


def plain_value(value: Any, name: str, is_compile_time: bool) -> bool | int | float | str:
    """What a graph can hold of a scalar, a size or a compile-time parameter."""
    return tile_expression(value, name) if is_compile_time else plain_number(value, name)


def type_name(value: Any) -> str:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    return np.dtype(value).name if isinstance(value, type | np.dtype) else ""
