"""`Kernel.grad` and `Kernel.tangent`: a kernel's adjoint and tangent, called directly."""

import abc
import sys
from typing import Any, TypeVar

from . import _native, _tools
from ._arrays import CPU, LONG_NAMES, library_of
from ._errors import LaunchError
from ._kernel import FIXED_SUMS, Given, KernelHandle, adjoint_of, tangent_of
from ._leading_axes import Merged, call_merged
from ._outline import Outline
from ._structs import by_result_name, field_of, with_structs

Self = TypeVar("Self", bound="Derivative")


def call_flat(kernel: KernelHandle, given: Given) -> Given:
    """Gives its `out` tensors by name."""
    results = call_merged(kernel, given, lambda merged: kernel._native.call((), merged, kernel))
    return by_result_name(kernel._outputs, results)


def whole(name: str) -> str:
    return name.partition(".")[0]


def is_float(dtype: object) -> bool:
    return "float" in str(dtype)


def dtypes_of_written(kernel: KernelHandle, given: Given) -> Given:
    outline, symbols = dict(merged := Merged(kernel, given).given), dict(merged)
    for name in merged.keys() & kernel._tensors:
        symbols[name] = tuple(merged[name].shape)
        outline[name] = Outline(str(merged[name].dtype).removeprefix("torch."), symbols[name], CPU)
    missing = kernel._native.missing_outputs(outline, symbols)
    allocated = {name: LONG_NAMES[element] for name, element, _ in missing}
    return {name: allocated.get(name) or given[name].dtype for name in kernel._written}


class Derivative(abc.ABC):
    _KIND: str  # As in native/derivations.h.
    _PREFIX: str

    def __init__(self, kernel: KernelHandle, inputs: list[str] | None = None) -> None:
        self._kernel = kernel
        self._inputs = inputs

    def wrt(self: Self, *inputs: str) -> Self:
        """The same, by only these inputs."""
        known = [p.name for p in self._kernel._parameters if p.permission == "read"]
        for name in inputs:
            if name not in known and name not in map(whole, known):
                raise TypeError(
                    f"kernel `{self._kernel._name}` has no input `{name}`; "
                    f"it has ({', '.join(known)})"
                )
        return type(self)(self._kernel, list(inputs))

    def check(self, /, *args: Any, **kwargs: Any) -> str:
        """Compares it with finite differences at the kernel's arguments, and says how they agree.

        It raises a `LaunchError` if they differ, or for a race or an index out of range.
        """
        kernel = self._kernel
        given = _tools.in_memory(kernel, _tools.arguments_of(kernel, args, kwargs))
        wanted = [] if self._inputs is None else self._wanted(given)
        return _tools.Listing(_native.check_derivative(kernel._native, given, self._KIND, wanted))

    def bench(self, /, *args: Any, **kwargs: Any) -> _tools.Timing:
        """As `Kernel.bench`."""
        return _tools.bench(*self._bind(args, kwargs))

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """As `Kernel.explain`."""
        return self._listing(args, kwargs, explain=True)

    def ptx(self, /, *args: Any, **kwargs: Any) -> str:
        """As `Kernel.ptx`."""
        return self._listing(args, kwargs, explain=False)

    def __repr__(self) -> str:
        return f"<tilec.{type(self).__name__} of {self._kernel._name}>"

    @abc.abstractmethod
    def _bind(self, args: tuple[Any, ...], kwargs: Given) -> tuple[KernelHandle, Given]:
        """What is derived for this call, and its arguments."""

    def _call(self, args: tuple[Any, ...], kwargs: Given) -> Any:
        derived, given = self._bind(args, kwargs)
        results = call_flat(derived, given)
        owners = derived._derivatives.items()
        return with_structs({owner: results[own] for owner, own in owners if own in results})

    def _listing(self, args: tuple[Any, ...], kwargs: Given, explain: bool) -> str:
        kernel = self._kernel
        if _tools.has_only_constants(kernel, args, kwargs):
            return _tools.listing_of_kernel(kernel, kwargs, explain, self._KIND, self._inputs or [])
        return _tools.listing_of_call(*self._bind(args, kwargs), explain)

    def _wanted(self, given: Given) -> list[str]:
        def is_wanted(name: str) -> bool:
            is_float_tensor = name in self._kernel._tensors and is_float(given[name].dtype)
            if self._inputs is None:
                return is_float_tensor
            return name in self._inputs or (is_float_tensor and whole(name) in self._inputs)

        inputs = [p.name for p in self._kernel._parameters if p.permission == "read"]
        return [name for name in inputs if name in given and is_wanted(name)]

    def _split(
        self, owners: list[str], args: tuple[Any, ...], kwargs: Given
    ) -> tuple[Given, Given]:
        """The kernel's own arguments, and the derivatives that are given, by whose they are."""
        kernel = self._kernel
        keywords = {name: self._PREFIX + whole(name) for name in owners}
        found = {name: field_of(kernel, kwargs.get(keywords[name]), name) for name in owners}
        found = {name: array for name, array in found.items() if array is not None}
        if not found:
            raise TypeError(
                f"`{kernel._name}.{self._KIND}` needs a keyword among "
                f"({', '.join(dict.fromkeys(keywords.values()))})"
            )
        own = {name: value for name, value in kwargs.items() if name not in keywords.values()}
        given = _tools.arguments_of(kernel, args, own)
        arrays = {name: given[name] for name in kernel._tensors if name in given}
        self._refuse_autograd(arrays | {self._PREFIX + name: found[name] for name in found})
        return given, found

    def _refuse_autograd(self, arrays: Given) -> None:
        tensors = [a for name, a in arrays.items() if library_of(a, name).NAME == "PyTorch"]
        if tensors and _native.need_gradients(tensors):
            raise LaunchError(
                f"autograd does not record `{self._kernel._name}.{self._KIND}`: call it on "
                "detached tensors, or use `create_graph=True` for second derivatives"
            )


class Adjoint(Derivative):
    """The adjoint of a `Kernel`, which turns its results' gradients into its inputs'."""

    __module__ = "tilec"
    _KIND, _PREFIX = "grad", "d_"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the kernel's arguments, and the keyword `d_y` for the gradient of a result `y`.

        It gives the gradient of each floating-point tensor that is only read: None, the one, or a
        tuple. The `d_y` of a `mut` tensor is replaced by the gradient of its initial value.
        """
        return self._call(args, kwargs)

    def _bind(self, args: tuple[Any, ...], kwargs: Given) -> tuple[KernelHandle, Given]:
        kernel = self._kernel
        given, gradients = self._split(kernel._written, args, kwargs)
        wanted = self._wanted(given)
        missing = [name for name in kernel._outputs if name not in given]
        outputs = gradients  # A derived adjoint takes only the type and shape of an `out` tensor.
        if missing and (kernel._adjoint_may_read_outputs or not gradients.keys() >= set(missing)):
            outputs = call_flat(kernel, _tools.with_written_copied(kernel, given))
        involved = [name for name in kernel._names if name in wanted or name in gradients]
        is_fixed = (
            any(library_of(array, name).NAME == "PyTorch" for name, array in gradients.items())
            and sys.modules["torch"].are_deterministic_algorithms_enabled()
        )
        adjoint = adjoint_of(kernel, involved, missing, [], *[[FIXED_SUMS]] * is_fixed)
        given |= {name: outputs[name] for name in missing}
        given |= {adjoint._derivatives[name]: array for name, array in gradients.items()}
        return adjoint, adjoint._native.by_name((), given)


class Tangent(Derivative):
    """The tangent of a `Kernel`, which turns a direction of its inputs into one of its results."""

    __module__ = "tilec"
    _KIND, _PREFIX = "tangent", "t_"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the kernel's arguments, and the keyword `t_x` for the direction of a tensor `x`.

        It gives the tangent of each floating-point `out` tensor: None, the one, or a tuple. The
        `t_x` of a `mut` tensor is replaced by the tangent of its final value.
        """
        return self._call(args, kwargs)

    def _bind(self, args: tuple[Any, ...], kwargs: Given) -> tuple[KernelHandle, Given]:
        kernel = self._kernel
        owners = [name for name in kernel._tensors if name not in kernel._outputs]
        given, directions = self._split(owners, args, kwargs)
        floats = [n for n, dtype in dtypes_of_written(kernel, given).items() if is_float(dtype)]
        for name in owners:
            if name in directions and not (name in given and is_float(given[name].dtype)):
                raise LaunchError(f"parameter `{name}`: it has no floats, so it has no tangent")
            if name in floats and name not in directions:
                raise TypeError(f"`{name}` is `mut`, so `{kernel._name}.tangent` needs `t_{name}`")
        involved = [name for name in kernel._names if name in directions or name in floats]
        missing = [name for name in kernel._outputs if name not in given]
        kept = [name for name in kernel._written if name in directions]
        tangent = tangent_of(kernel, involved, missing, kept)
        given = _tools.with_written_copied(kernel, given)
        given |= {tangent._derivatives[name]: array for name, array in directions.items()}
        return tangent, tangent._native.by_name((), given)
