"""A wheel's `tilec` and `tilerun`, which run the compiler in the package's extension.

They load that alone, since the package would bring NumPy, its start-up time and its threads.
"""

import importlib.machinery
import importlib.util
import os
import sys


def run(tool: str) -> int:
    package = os.path.join(os.path.dirname(__file__), "tilec")
    spec = importlib.machinery.PathFinder.find_spec("tilec._native", [package])
    assert spec and spec.loader
    native = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(native)
    return native.run_tool(tool, list(map(os.fsencode, sys.argv)))


def tilec() -> int:
    return run("tilec")


def tilerun() -> int:
    return run("tilerun")
