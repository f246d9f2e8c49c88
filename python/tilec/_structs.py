"""A struct parameter takes a dict, or an object with its fields. The kernel gets each field."""

from collections.abc import Callable, Mapping
from typing import Any

from ._kernel import Given, KernelHandle


def field_of(value: Any, name: str) -> Any:
    """The field of a name such as `now.x`, or None if the value lacks it."""
    for word in name.split(".")[1:]:
        value = value.get(word) if isinstance(value, Mapping) else getattr(value, word, None)
    return value


def by_whole_name(kernel: KernelHandle, args: tuple[Any, ...], kwargs: Given) -> Given:
    if len(args) > len(kernel._whole_names):
        raise TypeError(
            f"kernel `{kernel._name}` takes {len(kernel._whole_names)} arguments, "
            f"but got {len(args)}"
        )
    given = dict(zip(kernel._whole_names, args, strict=False))
    for name, value in kwargs.items():
        if name in given:
            raise TypeError(f"kernel `{kernel._name}` got `{name}` twice")
        given[name] = value
    return given


def flattened(kernel: KernelHandle, args: tuple[Any, ...], kwargs: Given) -> Given:
    """The arguments by name, with each struct's fields in its place."""
    given = by_whole_name(kernel, args, kwargs)
    flat = {name: value for name, value in given.items() if name not in kernel._structs}
    for name in kernel._names:
        field = field_of(given.get(name.partition(".")[0]), name)
        if "." in name and field is not None:
            flat[name] = field
    return flat


def call_with_structs(
    kernel: KernelHandle, call: Callable[[Given], Any], args: tuple[Any, ...], kwargs: Given
) -> Any:
    return with_structs(by_result_name(kernel._outputs, call(flattened(kernel, args, kwargs))))


def by_result_name(names: list[str], results: Any) -> Given:
    """A call gives None, one result, or a tuple."""
    return dict(zip(names, results if len(names) > 1 else [results], strict=False))


def with_structs(results: Given) -> Any:
    """A struct comes back as a dict of its tensors."""
    grouped: Given = {}
    for name, result in results.items():
        *path, last = name.split(".")
        inner = grouped
        for word in path:
            inner = inner.setdefault(word, {})
        inner[last] = result
    wholes = tuple(grouped.values())
    return wholes if len(wholes) > 1 else wholes[0] if wholes else None
