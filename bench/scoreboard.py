"""Times Tile and its peers in one run, checks every result, and prints the scoreboard.

Parts A (memory-bound kernels) and B (exchanges) need a GPU, PyTorch, Triton, safetensors and nvcc.
Part cpu needs NumPy and g++.
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from report import chart, markdown
from rows import Part
from tile_runner import ROOT, TileRunner

# Imported only when asked for, so that the CPU's part runs without PyTorch.
MODULES = {"A": "memory_bound", "B": "exchanges", "cpu": "on_cpu"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=MODULES, action="append", help="default: A and B")
    parser.add_argument(
        "--only", metavar="NAME", action="append", help="only rows whose name contains NAME"
    )
    parser.add_argument(
        "--bin", metavar="DIR", type=Path, default=ROOT / "build/bin", help="where tilerun is"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        default=ROOT / "build/bench",
        help="where to write scoreboard.md and scoreboard.svg",
    )
    arguments = parser.parse_args()
    if not (arguments.bin / "tilerun").is_file():
        parser.error(f"{arguments.bin} has no tilerun: run ./dev build, or give --bin")
    return arguments


def save(parts: list[Part], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "scoreboard.md").write_text(markdown(parts))
    (folder / "scoreboard.svg").write_text(chart(parts))


def main() -> int:
    arguments = parse_arguments()

    def is_wanted(name: str) -> bool:
        return not arguments.only or any(word in name for word in arguments.only)

    parts: list[Part] = []
    with tempfile.TemporaryDirectory(prefix="tile-bench-") as folder:
        runner = TileRunner(arguments.bin.resolve() / "tilerun", Path(folder))
        for name in arguments.part or ["A", "B"]:
            part = importlib.import_module(MODULES[name]).run(runner, is_wanted)
            if part.rows:
                parts.append(part)
                save(parts, arguments.out)
    if not parts:
        sys.exit("no row has such a name")
    print(markdown(parts))
    return 1 if any(row.errors for part in parts for row in part.rows) else 0


if __name__ == "__main__":
    sys.exit(main())
