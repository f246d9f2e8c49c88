"""A struct parameter takes a dict, or an object with its fields. The kernel gets each field."""

from collections.abc import Callable, Mapping
from typing import Any

from ._kernel import Given, KernelHandle


def field_of(kernel: KernelHandle, value: Any, name: str) -> Any:
    """The field of a name such as `now.x`, or None if the value lacks it."""
    struct, *words = name.split(".")
    for word in words:
        if value is None:
            return None
        is_dict = isinstance(value, Mapping)
        if not (word in value if is_dict else hasattr(value, word)):
            refuse_wrong_fields(kernel, value, struct)
            return None
        struct, value = f"{struct}.{word}", value[word] if is_dict else getattr(value, word)
    return value


def refuse_wrong_fields(kernel: KernelHandle, value: Any, struct: str) -> None:
    """An output or a derivative may lack a field, so a misspelt one would be ignored."""
    start = f"{struct}."
    inner = [name.removeprefix(start) for name in kernel._names if name.startswith(start)]
    fields = list(dict.fromkeys(name.partition(".")[0] for name in inner))
    if isinstance(value, Mapping):
        for key in value:
            if key not in fields:
                raise TypeError(f"`{struct}` has no field `{key}`; it has ({', '.join(fields)})")
    elif not any(hasattr(value, field) for field in fields):
        raise TypeError(
            f"`{struct}` takes a dict or an object with the fields ({', '.join(fields)}), "
            f"not {type(value).__name__}"
        )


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
        field = field_of(kernel, given.get(name.partition(".")[0]), name)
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
