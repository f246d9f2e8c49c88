"""Runs Tile's side of a row, through tilerun."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 40


@dataclass(frozen=True)
class TileRunner:
    tilerun: Path
    folder: Path  # For tensors on their way in and out.

    def bench(self, source: Path, device: str, *arguments: str) -> float:
        """Gives the median time in seconds."""
        command = [str(self.tilerun), str(source), "--device", device, "--bench", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        timing = re.search(r"([0-9.]+) ms\b", done.stdout)
        if done.returncode != 0 or timing is None:
            raise RuntimeError(done.stderr or f"tilerun ended with status {done.returncode}")
        return float(timing[1]) / 1e3
