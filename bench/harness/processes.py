"""Spreads workloads over processes, since compiling them takes far longer than timing them."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait

from results.parts import PARTS, Kind
from results.rows import Row

from . import worker
from .setting import RUN, Setting
from .work import Workload, all_workloads


def serve(job: worker.Job, names: list[str], setting: Setting, parent: Connection) -> None:
    setting.adopt()
    for row in job([all_workloads()[name] for name in names]):
        parent.send(row)


def side_by_side(job: worker.Job, shares: list[list[Workload]], seconds: float) -> Iterator[Row]:
    """Gives each share a process. None outlasts this, to use the GPU beside what is timed next."""
    context = multiprocessing.get_context("spawn")
    deadline = time.monotonic() + seconds
    processes, pipes = [], []
    try:
        for share in filter(None, shares):
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(
                target=serve, args=(job, [w.name for w in share], RUN, theirs)
            )
            process.start()
            theirs.close()
            processes.append(process)
            pipes.append(ours)
        yield from received(pipes, deadline)
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in processes:
            process.kill()
            process.join()


def received(pipes: list[Connection], deadline: float) -> Iterator[Row]:
    while pipes and (ready := wait(pipes, max(deadline - time.monotonic(), 0))):
        for pipe in [pipe for pipe in pipes if pipe in ready]:
            try:
                yield pipe.recv()
            except EOFError:
                pipes.remove(pipe)


def stages(chosen: list[Workload], jobs: int) -> list[tuple[worker.Job, list[list[Workload]]]]:
    def dealt(workloads: list[Workload]) -> list[list[Workload]]:
        return [workloads[first::jobs] for first in range(jobs)]

    if RUN.device == "cpu":
        return [(worker.check_only, dealt(chosen))]
    families = [each for each in chosen if PARTS[each.part].kind is Kind.FAMILY]
    large = [each for each in chosen if each not in families]
    return [
        (worker.prepare_all_then_time, dealt(families)),
        (worker.fill_compile_caches, dealt(large)),
        (worker.prepare_and_time_each, [[w for w in large if w.part == part] for part in PARTS]),
    ]


def measure(chosen: list[Workload], jobs: int, seconds: float) -> Iterator[Row]:
    """Gives a row for each workload, as soon as it is done. Each stage may take `seconds`."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # These processes already fill the cores.
    missing = {each.name: each for each in chosen}
    for job, shares in stages(chosen, jobs):
        for row in side_by_side(job, shares, seconds):
            del missing[row.name]
            yield row
    for each in missing.values():
        why = f"it crashed, or did not end in {seconds:g} s"
        yield Row(each.part, each.name, failures={"its process": why})
