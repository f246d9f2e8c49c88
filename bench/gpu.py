"""Times and checks work on the GPU."""

import statistics
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tile_runner import TileRunner

# The method of `tilerun --bench`: overwrite several times the L2 cache, then time one launch
# between two events, and take the median.
FLUSHES_OF_L2 = 5
WARMUP_RUNS = 3
TIMING_SECONDS = 0.5
FEWEST_RUNS = 3
MOST_RUNS = 200


def median_seconds(launch: Callable[[], object], head_start_cycles: int = 0) -> float:
    """A GPU's clock drops under long loads, so peers must run for as long as Tile does."""
    estimate = median_of_runs(launch, FEWEST_RUNS, 0)
    runs = min(max(int(TIMING_SECONDS / estimate), FEWEST_RUNS), MOST_RUNS)
    return median_of_runs(launch, runs, head_start_cycles)


def median_of_runs(launch: Callable[[], object], runs: int, head_start_cycles: int) -> float:
    cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    flush = torch.empty(FLUSHES_OF_L2 * cache_bytes // 4, dtype=torch.int32, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs)]
    for _ in range(WARMUP_RUNS):
        launch()
    if head_start_cycles:
        torch.cuda._sleep(head_start_cycles)
    for start, stop in events:
        flush.zero_()
        start.record()
        launch()
        stop.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(stop) for start, stop in events) / 1e3


def check(result: torch.Tensor, expected: torch.Tensor, tolerance: float) -> None:
    """Each element may be off by `tolerance` of its own size plus its row's mean. NaN fails."""
    if result.shape != expected.shape:
        raise ValueError(f"the result's shape is {tuple(result.shape)}")
    if tolerance == 0:
        close = result == expected
    else:
        size = expected.abs()
        close = (result - expected).abs() <= tolerance * (size + size.mean(-1, keepdim=True))
    if not close.all():
        raise ValueError(f"{int((~close).sum())} of {close.numel()} elements are wrong")


def run_tile(
    runner: TileRunner,
    source: Path,
    inputs: dict[str, torch.Tensor],
    *options: str,
    output: str = "y",
) -> tuple[float, torch.Tensor]:
    """Gives the median time and the output."""
    seconds, (tensor,) = run_tile_for([output], runner, source, inputs, *options)
    return seconds, tensor


def run_tile_for(
    outputs: list[str],
    runner: TileRunner,
    source: Path,
    inputs: dict[str, torch.Tensor],
    *options: str,
) -> tuple[float, list[torch.Tensor]]:
    given = runner.folder / "inputs.safetensors"
    result = runner.folder / "result.safetensors"
    try:
        save_file({name: tensor.cpu() for name, tensor in inputs.items()}, given)
        values = [f"{name}={given}:{name}" for name in inputs]
        values += [f"--output={name}={result}" for name in outputs]
        seconds = runner.bench(source, "cuda", *values, *options)
        tensors = load_file(result)
        return seconds, [tensors[name].cuda() for name in outputs]
    finally:
        given.unlink(missing_ok=True)
        result.unlink(missing_ok=True)
