import operator
import sys
from typing import Any

from . import _native
from ._errors import LaunchError

# PyTorch's graphs can hold only plain values, so they name a kernel by its key.
BY_KEY: dict[str, "Kernel"] = {}


class Kernel:
    """A kernel or a pipeline of a `Module`."""

    __module__ = "tilec"

    def __init__(self, module: object, name: str, key: str, native: _native.Kernel) -> None:
        self._module = module
        self._name = name
        self._key = key
        self._native = native
        self._call = native.call
        self._adjoint_may_read_outputs = native.adjoint_may_read_outputs
        self._parameters = native.parameters
        BY_KEY.setdefault(key, self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Launches it, and gives its `out` tensors: None, the one, or a tuple.

        Parameters come by position or by name; an `out` tensor that is left out is allocated.
        Compile-time parameters and sizes come by name, where no argument tells them.
        """
        compiler = sys.modules.get("torch.compiler")
        if compiler is not None and compiler.is_dynamo_compiling():
            from ._torch_compile import call_in_graph

            return call_in_graph(self._key, args, kwargs)
        return self._call(args, kwargs, self)

    def __repr__(self) -> str:
        names = [f"{p.permission} {p.name}".removeprefix("read ") for p in self._parameters]
        return f"<tilec.Kernel {self._name}({', '.join(names)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._module, self._name)


def adjoint_of(kernel: Kernel, gradients: list[str], allocated: list[str]) -> Kernel:
    return kernel_for(f"{kernel._key}/{' '.join(gradients)}/{' '.join(allocated)}")


def kernel_for(key: str) -> Kernel:
    """An adjoint's key says how to make it, since a graph may come from another process's cache."""
    if key in BY_KEY:
        return BY_KEY[key]
    if "/" not in key:
        raise LaunchError(f"this graph calls `{key.partition(':')[0]}`: load its source first")
    forward, gradients, allocated = key.split("/")
    kernel = kernel_for(forward)
    native = kernel._native.adjoint(gradients.split(), allocated.split())
    return Kernel(kernel._module, f"{kernel._name}.grad", key, native)
