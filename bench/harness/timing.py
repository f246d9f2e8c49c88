"""The one way in which work on the GPU is timed."""

import statistics

import torch

from .tensors import normal_bf16
from .work import Side, TimesItself

FLUSH_BYTES = 256 << 20  # Several times the L2 cache.
HEAD_START_CYCLES = 30_000_000
TIMING_MICROSECONDS = 4e4
LONG_MICROSECONDS = 1e5  # What takes longer runs only once.
FEWEST_RUNS = 3
MOST_RUNS = 25


def microseconds(side: Side) -> float:
    """The median of runs with a cold L2. The GPU starts late, so the host's time does not count."""
    if isinstance(side, TimesItself):
        return side.run()[0]
    flush = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")

    def median_of(count: int, head_start: int) -> float:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        torch.cuda._sleep(head_start)
        for start, stop in events:
            flush.zero_()
            start.record()
            side()
            stop.record()
        torch.cuda.synchronize()
        return statistics.median(start.elapsed_time(stop) for start, stop in events) * 1e3

    first = median_of(1, 0)
    if first > LONG_MICROSECONDS:
        return first
    count = max(FEWEST_RUNS, min(MOST_RUNS, int(TIMING_MICROSECONDS / first)))
    return median_of(count, HEAD_START_CYCLES)


def cublas_tflops() -> int:
    """A throttled card changes the ratios. A sound Hopper gives over 700."""
    a = normal_bf16(4096, 4096)
    torch.mm(a, a)  # The first call loads the library.
    return round(2 * 4096**3 / microseconds(lambda: a @ a) / 1e6)
