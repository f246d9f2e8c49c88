"""What is run for each seed."""

from .generator import generate
from .judge import Trial

LOWERINGS = {
    "cpu": [(), ("--arch", "sm_80"), ("--arch", "sm_90a")],
    "cuda": [(), (), ("--arch", "sm_80")],
}


def trials_of(seed: int, device: str, prefix: tuple[str, ...] = ()) -> list[Trial]:
    """Both sets of layouts must give the one result, or the second gives the gradient."""
    smooth = seed % 4 == 3
    program = generate(seed, smooth)
    first, second = (("--device", device, *LOWERINGS[device][(seed + i) % 3]) for i in (0, 1))
    # Fibers run in one order, which may hide a missing barrier from all but the race checker.
    if device == "cpu" and seed % 2 == 0:
        first += ("--check",)
    return [Trial(program, first, 0, False, prefix), Trial(program, second, 1, smooth, prefix)]
