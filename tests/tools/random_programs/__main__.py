"""Runs random programs, and leaves each failure, shrunk, in a folder with its data and command.

    cd tests/tools && python -m random_programs --first 1000 --count 500 --device cpu

A seed decides the program, and which of the lowerings and of the two sets of layouts it gets. One
seed in four is a smooth program, whose gradient is checked too.
"""

import argparse
import collections
import contextlib
import os
import shlex
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from .judge import Failed, Refused
from .trials import trials_of


def outcome(arguments: argparse.Namespace, seed: int) -> str:
    for trial in trials_of(seed, arguments.device, tuple(shlex.split(arguments.under))):
        try:
            failure = trial.failure()
        except Refused:
            return "refused"
        if failure:
            folder = arguments.out / str(seed)
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(Failed):
                (trial if arguments.whole else trial.shrunk()).check(folder)
            print(f"{folder}: {' '.join(trial.options)}: {failure}", flush=True)
            return "failed"
    return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--first", type=int, default=0, help="the first seed")
    add("--count", type=int, default=100)
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--jobs", type=int, default=os.cpu_count())
    add("--under", default="", help="such as 'compute-sanitizer --error-exitcode 9'")
    add("--whole", action="store_true", help="do not shrink failures")
    add("--out", type=Path, default=Path("failures"))
    arguments = parser.parse_args()
    os.environ["TILE_CACHE_MB"] = "0"
    seeds = range(arguments.first, arguments.first + arguments.count)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        counts = collections.Counter(pool.map(partial(outcome, arguments), seeds))
    print(", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
