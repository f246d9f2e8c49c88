"""Builds the CUB peers."""

import ctypes
import subprocess
from pathlib import Path

import torch
from tile_runner import NVCC, ROOT


def build(source: str, library: Path, *options: str) -> ctypes.CDLL:
    major, minor = torch.cuda.get_device_capability()
    command = [
        NVCC,
        *("-O3", "-std=c++17", "-shared", "-Xcompiler=-fPIC", f"-arch=sm_{major}{minor}", *options),
        *(str(ROOT / "bench" / source), "-o", str(library)),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return ctypes.CDLL(str(library))


def name(library: ctypes.CDLL) -> str:
    version = library.cub_version()
    return f"CUB {version // 100000}.{version // 100 % 1000}.{version % 100}"
