"""Defines the ops `tilec::*` as soon as both packages are imported, in either order.

An exported program and a checkpointing policy name them before any kernel is called. Importing
PyTorch here would cost every other user seconds.
"""

import contextlib
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def define_ops() -> None:
    with contextlib.suppress(ImportError):  # A call reports too old a PyTorch.
        importlib.import_module("tilec._torch")


class AfterTorch:
    """It leaves the search to the other finders, and adds a step to the loader that they give."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_define(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # A loader may serve many modules.
                define_ops()

        loader.exec_module = execute_and_define
        return spec


def define_ops_with_torch() -> None:
    if sys.modules.get("torch"):
        define_ops()
    else:
        sys.meta_path.insert(0, AfterTorch())
