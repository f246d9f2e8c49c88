"""Runs tilec and tilerun, for the rows that the Python package cannot serve."""

import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .setting import RUN

TIMEOUT_SECONDS = 120
Array = NDArray[Any]


def output_of(*command: object, **environment: str) -> str:
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr[-500:] or f"it ended with status {done.returncode}")
    return done.stdout


def reported_microseconds(pattern: str, *arguments: object, **environment: str) -> float:
    """The pattern finds milliseconds in what `tilerun --bench` prints."""
    text = output_of(RUN.tools / "tilerun", "--bench", *arguments, TILE_CACHE_MB="0", **environment)
    return float(re.findall(pattern, text)[0]) * 1e3


def time_in_tilerun(
    source: Path, inputs: dict[str, Array], output: str, *options: str
) -> tuple[float, Array]:
    """Gives the median time in microseconds, and the output."""
    with tempfile.TemporaryDirectory(dir=RUN.folder) as folder:
        for name, array in inputs.items():
            np.save(f"{folder}/{name}.npy", array)
        files = [f"{name}={folder}/{name}.npy" for name in inputs]
        files.append(f"--output={output}={folder}/{output}.npy")
        microseconds = reported_microseconds(r": ([0-9.]+) ms", source, *files, *options)
        return microseconds, np.load(f"{folder}/{output}.npy")
