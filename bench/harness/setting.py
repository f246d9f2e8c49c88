"""What the command line settles for a whole run."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ROOT = BENCH.parent
NVCC = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"


@dataclass
class Setting:
    device: str = "cuda"  # On "cpu", the sizes are tiny and nothing is timed.
    with_peers: bool = True
    tools: Path = ROOT / "build/bin"
    folder: Path = Path()  # Temporary, and shared by the run's processes.

    def adopt(self) -> None:
        """Makes this the setting of the process that calls it."""
        vars(RUN).update(vars(self))
        os.environ["XDG_DATA_HOME"] = str(self.folder)  # The user's tuning results must not count.


RUN = Setting()
