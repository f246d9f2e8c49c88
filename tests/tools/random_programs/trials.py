"""What is run for each seed."""

from .arrays import generate_arrays
from .generator import generate
from .judge import Trial
from .launches import generate_pipeline
from .products import generate_products
from .rounding import generate_rounding
from .rows import generate_rows
from .training import generate_training
from .training_judge import TrainingTrial
from .vectors import generate_vectors

LOWERINGS = {
    "cpu": [(), ("--arch", "sm_80"), ("--arch", "sm_90"), ("--arch", "sm_90a")],
    "cuda": [(), (), ("--arch", "sm_80"), ("--arch", "sm_90")],
}
SEEDS_OF_A_KIND = 120  # Of three such runs, the second has pipelines of per-thread code.
# These give an adjoint saved values, replays in place of tapes, or sums in a fixed order.
OTHER_FORMS = [
    ("--train",),
    ("--tape-bytes=0",),
    ("--train", "--tape-bytes=0"),
    ("--train",),
    ("--deterministic",),
]
BATCHES = [generate_arrays, generate_rows, generate_vectors]


def batch_trials_of(seed: int, device: str, prefix: tuple[str, ...] = ()) -> list[Trial]:
    """Most of what these are about is in a GPU's lowering."""
    smooth = seed % 4 == 3
    program = BATCHES[seed % len(BATCHES)](seed, smooth)
    options = ("--device", device, *LOWERINGS[device][0 if seed % 5 == 0 else 1 + seed // 3 % 3])
    return [Trial(program, options, gradient=each, prefix=prefix) for each in {False, smooth}]


def training_trials_of(seed: int, device: str, prefix: tuple[str, ...] = ()) -> list[TrainingTrial]:
    first, second = (("--device", device, *LOWERINGS[device][i]) for i in (seed // 2 % 4, 0))
    return [TrainingTrial(generate_training(seed), first, second + other_form(seed), prefix)]


def other_form(seed: int) -> tuple[str, ...]:
    return OTHER_FORMS[seed // 4 % len(OTHER_FORMS)]


def trials_of(seed: int, device: str, prefix: tuple[str, ...] = ()) -> list[Trial]:
    """Both sets of layouts must give the one result, or the second gives the gradient."""
    first, second = (("--device", device, *LOWERINGS[device][(seed + i) % 4]) for i in (0, 1))
    # Fibers run in one order, which may hide a missing barrier from all but the race checker.
    check = ("--check",) if device == "cpu" and seed % 2 == 0 else ()
    if seed // SEEDS_OF_A_KIND % 3 == 1:
        pipeline = generate_pipeline(seed)
        check = () if pipeline.is_ragged else check
        return [
            Trial(pipeline, first, prefix=prefix),
            Trial(
                pipeline,
                second + check,
                gradient=True,
                form=other_form(seed),
                prefix=prefix,
                picky=seed % 5 < 2,
            ),
        ]
    smooth = seed % 4 == 3
    program = generate(seed, smooth)
    rounding = [Trial(generate_rounding(seed), second, prefix=prefix)] if seed % 2 == 1 else []
    tensor_cores = ("--device", device, *LOWERINGS[device][1 + seed // 2 % 3])
    products = [Trial(generate_products(seed), tensor_cores, prefix=prefix)] * (seed % 2 == 0)
    return [
        *rounding,
        *products,
        Trial(program, first + check, 0, False, prefix),
        Trial(program, second, 1, smooth, prefix, form=other_form(seed)),
    ]
