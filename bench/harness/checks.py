"""A check takes a result and the reference's. It gives the error, or raises. NaN never passes."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

Check = Callable[[Any, Any], float]


def pairs(result: Any, expected: Any) -> list[tuple[Tensor, Tensor]]:
    sides = (side if isinstance(side, tuple | list) else (side,) for side in (result, expected))
    return [(got.detach(), wanted.detach()) for got, wanted in zip(*sides, strict=True)]


def within(error: Tensor, tolerance: float, what: str) -> float:
    if not error.item() <= tolerance:
        raise ValueError(f"{what} is off by {error.item():.1e}, and may be by {tolerance:.0e}")
    return error.item()


def by_norm(tolerance: float = 2e-2) -> Check:
    """Each tensor's error is its difference's norm over the reference's."""

    def error_of(got: Tensor, wanted: Tensor) -> float:
        got, wanted = got.reshape(wanted.shape).float(), wanted.float()
        error = (got - wanted).norm() / wanted.norm().clamp_min(1e-30)
        return within(error, tolerance, "the result")

    return lambda result, expected: max(error_of(*pair) for pair in pairs(result, expected))


def by_element(tolerance: float) -> Check:
    """Each element may be off by `tolerance` of its own size plus its row's mean."""

    def check(result: Tensor, expected: Tensor) -> float:
        require_shape(result, expected)
        size = expected.abs()
        errors = (result - expected).abs_().div_(size + size.mean(-1, keepdim=True))
        return within(errors.max(), tolerance, "an element")

    return check


def exactly(result: Tensor, expected: Tensor) -> float:
    require_shape(result, expected)
    if wrong := int((result != expected).sum()):
        raise ValueError(f"{wrong} of {expected.numel()} elements are wrong")
    return 0


def by_row(tolerance: float, row_tolerance: float) -> Check:
    """Terms cancel in a gradient, so it is compared by norms: as a whole, and row by row."""

    def error_of(got: Tensor, wanted: Tensor) -> float:
        sizes, errors = wanted.norm(dim=-1), (got - wanted).norm(dim=-1)
        within((errors / (sizes + sizes.mean())).max(), row_tolerance, "a gradient's row")
        return within(errors.norm() / sizes.norm(), tolerance, "a gradient")

    return lambda result, expected: max(error_of(*pair) for pair in pairs(result, expected))


def require_shape(result: Tensor, expected: Tensor) -> None:
    if result.shape != expected.shape:
        raise ValueError(f"the result's shape is {tuple(result.shape)}")
