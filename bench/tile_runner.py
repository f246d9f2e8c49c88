"""Runs Tile's side of a row, through tilerun."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NVCC = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
TIMEOUT_SECONDS = 40


@dataclass(frozen=True)
class TileRunner:
    tilerun: Path
    folder: Path  # For tensors on their way in and out.
    workspace_bytes: list[int] = field(default_factory=list)  # Of each pipeline that it has run.

    def bench(self, source: Path, device: str, *arguments: str) -> float:
        """Gives the median time in seconds."""
        return self.seconds(r": ([0-9.]+) ms", {}, str(source), "--device", device, *arguments)

    def compile_seconds(self, source: Path, *arguments: str) -> float:
        settings = {"CUDA_CACHE_DISABLE": "1"}
        pattern = r"compiled in ([0-9.]+) ms"
        return self.seconds(pattern, settings, str(source), "--device", "cuda", *arguments)

    def seconds(self, pattern: str, settings: dict[str, str], *arguments: str) -> float:
        # The user's own tuning results and compile cache neither count nor change.
        settings = os.environ | settings | {"XDG_DATA_HOME": str(self.folder), "TILE_CACHE_MB": "0"}
        command = [str(self.tilerun), "--bench", *arguments]
        done = subprocess.run(
            command, env=settings, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
        timing = re.search(pattern, done.stdout)
        if done.returncode != 0 or timing is None:
            raise RuntimeError(done.stderr or f"tilerun ended with status {done.returncode}")
        self.workspace_bytes.extend(map(int, re.findall(r"(\d+) bytes of workspace", done.stdout)))
        return float(timing[1]) / 1e3
