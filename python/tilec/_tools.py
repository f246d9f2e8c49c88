"""What `tilec` and `tilerun` can do, for a call's arguments. None of it writes their arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _native
from ._arrays import library_of
from ._kernel import Given, KernelHandle
from ._leading_axes import Merged
from ._structs import flattened
from ._values import tile_expression


class Timing(NamedTuple):
    """The median of `runs` launches. The rate counts each byte that is read, and each written."""

    seconds: float
    runs: int
    gigabytes_per_second: float


class Tuning(NamedTuple):
    """The fastest choice and its time; an empty choice and None if there is nothing to tune."""

    choice: dict[str, int | str]
    seconds: float | None
    notes: str  # What was skipped, and why.


class Listing(str):
    """Text that a prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def arguments_of(kernel: KernelHandle, args: tuple[Any, ...], kwargs: Given) -> Given:
    return kernel._native.by_name((), flattened(kernel, args, kwargs))


def with_written_copied(kernel: KernelHandle, given: Given) -> Given:
    copies = {}
    for parameter in kernel._parameters:
        if parameter.permission != "read" and parameter.name in given:
            array = given[parameter.name]
            copies[parameter.name] = library_of(array, parameter.name).copy(array)
    return given | copies


def in_memory(kernel: KernelHandle, given: Given) -> Given:
    """With leading axes merged, and with arrays whose addresses the extension can read."""
    given = Merged(kernel, given).given
    for name in given.keys() & kernel._tensors:
        if buffer_of := getattr(library_of(given[name], name), "buffer_of", None):
            given[name] = buffer_of(given[name], name)
    return given


def bench(kernel: KernelHandle, given: Given) -> Timing:
    given = in_memory(kernel, with_written_copied(kernel, given))
    seconds, runs, moved = _native.time_launch(kernel._native, given)
    return Timing(seconds, runs, moved / seconds / 1e9)


def tune(kernel: KernelHandle, given: Given) -> Tuning:
    texts, seconds, notes = _native.tune(kernel._native, in_memory(kernel, given))
    choice = {name: int(text) if text.isdecimal() else text for name, text in texts.items()}
    for handle in kernel._relatives():
        handle._native.read_choices_again()
    return Tuning(choice, seconds if choice else None, notes)


def listing_of_call(kernel: KernelHandle, given: Given, explain: bool) -> Listing:
    return Listing(_native.listing_of_call(kernel._native, in_memory(kernel, given), explain))


def has_only_constants(kernel: KernelHandle, args: tuple[Any, ...], kwargs: Given) -> bool:
    """Whether the arguments are those of `tilec -D`, and not of a call."""
    return not args and all(kwargs.get(name) is None for name in kernel._whole_names)


def listing_of_kernel(
    kernel: KernelHandle,
    constants: Given,
    explain: bool,
    derived: str = "",
    wrt: Sequence[str] = (),
) -> Listing:
    known = kernel._native.compile_time_parameters + _native.run_time_sizes(kernel._native)
    optional = [p.name for p in kernel._parameters if p.is_optional]
    defines = {name: "none" for name in optional if name in constants}
    for name, value in constants.items():
        if name in known:
            defines[name] = tile_expression(value, name)
        elif name not in kernel._whole_names:
            raise TypeError(
                f"kernel `{kernel._name}` has no `{name}`; it takes ({', '.join(known)})"
            )
    return Listing(_native.listing_of_kernel(kernel._native, defines, explain, derived, [*wrt]))
