"""`Kernel.grad`: a kernel's adjoint, called directly."""

from typing import Any

from . import _native, _tools
from ._arrays import library_of
from ._errors import LaunchError
from ._kernel import Given, KernelHandle, adjoint_of
from ._leading_axes import call_merged
from ._structs import by_result_name, field_of, with_structs


def call_flat(kernel: KernelHandle, given: Given) -> Any:
    return call_merged(kernel, given, lambda merged: kernel._native.call((), merged, kernel))


def whole(name: str) -> str:
    return name.partition(".")[0]


class Adjoint:
    """The adjoint of a `Kernel`, which turns its results' gradients into its inputs'."""

    __module__ = "tilec"

    def __init__(self, kernel: KernelHandle, inputs: list[str] | None = None) -> None:
        self._kernel = kernel
        self._inputs = inputs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the kernel's arguments, and the keyword `d_y` for the gradient of a result `y`.

        It gives the gradient of each floating-point tensor that is only read: None, the one, or a
        tuple. The `d_y` of a `mut` tensor is replaced by the gradient of its initial value.
        """
        adjoint, given = self._bind(args, kwargs)
        inputs = [name.removesuffix(".grad") for name in adjoint._outputs]
        return with_structs(inputs, call_flat(adjoint, given))

    def wrt(self, *inputs: str) -> "Adjoint":
        """The adjoint that gives only these inputs' gradients. They may be scalars too."""
        known = [p.name for p in self._kernel._parameters if p.permission == "read"]
        for name in inputs:
            if name not in known and name not in map(whole, known):
                raise TypeError(
                    f"kernel `{self._kernel._name}` has no input `{name}`; "
                    f"it has ({', '.join(known)})"
                )
        return Adjoint(self._kernel, list(inputs))

    def check(self, /, *args: Any, **kwargs: Any) -> str:
        """Compares it with finite differences at the kernel's arguments, and says how they agree.

        It raises a `LaunchError` if they differ, or for a race or an index out of range.
        """
        kernel = self._kernel
        given = _tools.in_memory(kernel, _tools.arguments_of(kernel, args, kwargs))
        wanted = [] if self._inputs is None else self._wanted(given)
        return _tools.Listing(_native.check_gradients(kernel._native, given, wanted))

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
        return f"<tilec.Adjoint of {self._kernel._name}>"

    def _listing(self, args: tuple[Any, ...], kwargs: Given, explain: bool) -> str:
        if _tools.has_only_constants(self._kernel, args, kwargs):
            return _tools.listing_of_kernel(self._kernel, kwargs, self._inputs or [], explain)
        return _tools.listing_of_call(*self._bind(args, kwargs), explain)

    def _wanted(self, given: Given) -> list[str]:
        def is_wanted(name: str) -> bool:
            is_float = name in self._kernel._tensors and "float" in str(given[name].dtype)
            if self._inputs is None:
                return is_float
            return name in self._inputs or (is_float and whole(name) in self._inputs)

        inputs = [p.name for p in self._kernel._parameters if p.permission == "read"]
        return [name for name in inputs if name in given and is_wanted(name)]

    def _split(self, kwargs: Given) -> tuple[Given, Given]:
        """The kernel's own keywords, and the gradients by their tensors' names."""
        kernel = self._kernel
        written = [p.name for p in kernel._parameters if p.permission != "read"]
        keywords = {name: f"d_{whole(name)}" for name in written}
        gradients = {name: field_of(kwargs.get(keywords[name]), name) for name in written}
        gradients = {name: array for name, array in gradients.items() if array is not None}
        if not gradients:
            raise TypeError(
                f"`{kernel._name}.grad` needs the gradient of a result, as a keyword among "
                f"({', '.join(dict.fromkeys(keywords.values()))})"
            )
        return {k: v for k, v in kwargs.items() if k not in keywords.values()}, gradients

    def _bind(self, args: tuple[Any, ...], kwargs: Given) -> tuple[KernelHandle, Given]:
        kernel = self._kernel
        own, gradients = self._split(kwargs)
        given = _tools.arguments_of(kernel, args, own)
        arrays = {name: given[name] for name in kernel._tensors if name in given}
        self._refuse_autograd(arrays | {f"d_{name}": array for name, array in gradients.items()})
        wanted = self._wanted(given)
        missing = [name for name in kernel._outputs if name not in given]
        # A derived adjoint takes only the type and shape of an `out` tensor.
        outputs = gradients
        if missing and (kernel._adjoint_may_read_outputs or not gradients.keys() >= set(missing)):
            results = call_flat(kernel, _tools.with_written_copied(kernel, given))
            outputs = by_result_name(kernel._outputs, results)
        given |= {name: outputs[name] for name in missing}
        given |= {f"{name}.grad": array for name, array in gradients.items()}
        involved = [name for name in kernel._names if name in wanted or name in gradients]
        adjoint = adjoint_of(kernel, involved, missing, [])
        return adjoint, adjoint._native.by_name((), given)

    def _refuse_autograd(self, arrays: Given) -> None:
        tensors = [a for name, a in arrays.items() if library_of(a, name).NAME == "PyTorch"]
        if tensors and _native.need_gradients(tensors):
            raise LaunchError(
                f"autograd does not record `{self._kernel._name}.grad`: call it on detached "
                "tensors, or use `create_graph=True` for second derivatives"
            )
