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
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from . import resident
from .judge import Failed, Refused
from .trials import batch_trials_of, training_trials_of, trials_of

SEEDS_OF_A_PROCESS = 40
KINDS: dict[str, Callable] = {
    "tiles": trials_of,
    "batches": batch_trials_of,
    "training": training_trials_of,
}


def outcome(arguments: argparse.Namespace, seed: int) -> str:
    for trial in KINDS[arguments.kind](seed, arguments.device, arguments.under):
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


def outcomes(arguments: argparse.Namespace, seeds: range) -> list[str]:
    results = [outcome(arguments, seed) for seed in seeds]
    if status := resident.finish(arguments.under):
        print(f"seeds {seeds[0]} to {seeds[-1]}: the process ended with {status}", flush=True)
        return ["failed"] * len(seeds)
    return results


def words(command: str) -> tuple[str, ...]:
    return tuple(shlex.split(command))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--first", type=int, default=0, help="the first seed")
    add("--count", type=int, default=100)
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--jobs", type=int, default=os.cpu_count())
    sanitizer = "compute-sanitizer --error-exitcode 9 --log-file %%p.log"
    add("--under", type=words, default=(), help=f"a silent command, such as '{sanitizer}'")
    add("--kind", choices=KINDS, default="tiles", help="see tests/README.md")
    add("--whole", action="store_true", help="do not shrink failures")
    add("--out", type=Path, default=Path("failures"))
    arguments = parser.parse_args()
    os.environ["TILE_CACHE_MB"] = "0"
    seeds = range(arguments.first, arguments.first + arguments.count)
    batches = (seeds[i : i + SEEDS_OF_A_PROCESS] for i in range(0, len(seeds), SEEDS_OF_A_PROCESS))
    with ProcessPoolExecutor(arguments.jobs) as pool:
        done = pool.map(partial(outcomes, arguments), batches)
        counts = collections.Counter(result for batch in done for result in batch)
    print(", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
