import contextlib
import hashlib
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _native
from ._arrays import library_in
from ._forks import LOCK
from ._kernel import BY_KEY, KernelHandle
from ._leading_axes import call_merged, have_other_ranks
from ._lists import call_each
from ._structs import call_with_structs

Path = str | os.PathLike[str]
Origin = tuple[Callable[..., "Module"], tuple[Any, ...]]


class Kernel(KernelHandle):
    """A kernel or a pipeline of a `Module`."""

    __module__ = "tilec"

    def __init__(self, module: "Module", name: str, key: str, native: _native.Kernel) -> None:
        super().__init__(name, key, native)
        self._module = module
        self._call = native.call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Launches it, and gives its `out` tensors: None, the one, or a tuple.

        Parameters come by position or by name; an `out` tensor that is left out is allocated.
        Compile-time parameters and sizes come by name, where no argument tells them.
        """
        if self._structs and (args or any(name in kwargs for name in self._structs)):
            return call_with_structs(self, lambda fields: self(**fields), args, kwargs)
        compiler = sys.modules.get("torch.compiler")
        if compiler is not None and compiler.is_dynamo_compiling():
            from ._torch_compile import call_in_graph

            return call_in_graph(self._key, args, kwargs)
        if self._leading and have_other_ranks(self, args, kwargs):
            given = self._native.by_name(args, kwargs)
            return call_merged(self, given, lambda merged: self._call((), merged, self))
        return self._call(args, kwargs, self)

    def each(self, /, *args: Any, **kwargs: Any) -> Any:
        """Does what a call for each position of its lists of arrays would, in one launch.

        All that is not a list is shared. The calls have no order, so none may write what another
        touches. It gives a list for each `out` tensor.
        """
        return call_each(self, self, args, kwargs)

    def __repr__(self) -> str:
        names = [f"{p.permission} {p.name}".removeprefix("read ") for p in self._parameters]
        return f"<tilec.Kernel {self._name}({', '.join(names)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._module, self._name)


class Module:
    """The kernels and pipelines of one source, from `load` or `compile`.

    Each is an attribute, and an item for a name such as `lambda`. Iterating gives their names.
    """

    __module__ = "tilec"

    def __init__(self, program: _native.Program, digest: str, origin: Origin) -> None:
        self.__origin = origin
        self.__kernels = {
            name: Kernel(self, name, f"{name}:{digest}", program.kernel(name))
            for name in program.kernel_names()
        }
        vars(self).update(self.__kernels)

    def __getitem__(self, name: str) -> Kernel:
        return self.__kernels[name]

    def __getattr__(self, name: str) -> Kernel:
        raise AttributeError(f"{self!r} has no kernel `{name}`")

    def __iter__(self) -> Iterator[str]:
        return iter(self.__kernels)

    def __repr__(self) -> str:
        return f"<tilec.Module with {', '.join(self) or 'no kernels'}>"

    def __reduce__(self) -> Origin:
        return self.__origin

    def __deepcopy__(self, memo: object) -> "Module":
        return self


_modules: dict[str, Module] = {}  # By their digests.


def _open(path: bytes, text: bytes | None, include: list[bytes]) -> Module:
    """Pickles name this function."""
    if "torch" in sys.modules:
        # A checkpointing policy names the op before any call. A call reports too old a PyTorch.
        with contextlib.suppress(ImportError):
            library_in("_torch")
    program = _native.Program(path, text, include)
    whole_path = path if text is not None else os.path.abspath(path)
    origin = whole_path, text, list(map(os.path.abspath, include))
    # With the version, since PyTorch's caches of graphs outlast an upgrade.
    identity = [_native.VERSION, path, origin, *program.texts()]
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    with LOCK:
        if digest not in _modules:
            _modules[digest] = Module(program, digest, (_open, origin))
    for key, kernel in list(BY_KEY.items()):
        if digest in key:
            kernel._native.read_choices_again()
    return _modules[digest]


def _folders(include: Iterable[Path]) -> list[bytes]:
    if isinstance(include, str | bytes | os.PathLike):
        raise TypeError("`include` is a list of folders")
    return [os.fsencode(folder) for folder in include]


def load(path: Path, *, include: Iterable[Path] = ()) -> Module:
    """Reads a `.tile` file. Its imports are looked for beside it, then in `include`.

    A kernel is checked and compiled when it is called, for the arguments that it gets.
    """
    os.stat(path)  # For Python's usual errors.
    return _open(os.fsencode(path), None, _folders(include))


def compile(source: str, *, include: Iterable[Path] = ()) -> Module:
    """As `load`, from text. Its imports are looked for in the current folder first."""
    if not isinstance(source, str):
        raise TypeError(
            f"the source must be a str, not {type(source).__name__}; `load` takes paths"
        )
    return _open(b"<source>", source.encode(), _folders(include))
