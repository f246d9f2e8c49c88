"""Builds the CUB peers."""

import ctypes
import fcntl

import torch
from harness.setting import BENCH, NVCC, RUN
from harness.tools import output_of


def build(source: str, *options: str) -> ctypes.CDLL:
    """Of the processes that want a library, the first builds it."""
    library = RUN.folder / f"{source}{''.join(options)}.so".replace("=", "")
    major, minor = torch.cuda.get_device_capability()
    flags = "-O3", "-std=c++17", "-shared", "-Xcompiler=-fPIC", f"-arch=sm_{major}{minor}"
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            output_of(NVCC, *flags, *options, BENCH / "peers" / source, "-o", library)
    return ctypes.CDLL(str(library))


def name(library: ctypes.CDLL) -> str:
    version = library.cub_version()
    return f"CUB {version // 100000}.{version // 100 % 1000}.{version % 100}"


def require_success(status: int) -> None:
    if status:
        raise RuntimeError(f"CUDA error {status}")
