"""A call's derivatives in PyTorch and JAX, each made of calls that have derivatives in turn.

With J the Jacobian of a kernel at x, its tangent gives J v and its adjoint gives J' g. An adjoint
cannot be derived again (compiler/gradient/tangent/tangent.h), but v . J' g = g . J v. So the
derivatives of an adjoint come from the adjoints of tangents.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ._errors import CompileError
from ._kernel import FIXED_SUMS, SAVED, Derivation, Given, KernelHandle, derived, tangent_of

Names = tuple[str, ...]

# If the gradient is never asked for, the call must work all the same. If it is, it is refused then.
WITHOUT_GRADIENT: set[KernelHandle] = set()


class Point(NamedTuple):
    """A call, and the tensors that it is given, as they are before it."""

    kernel: KernelHandle
    values: Given
    tensors: Given


class Operations(NamedTuple):
    """What is needed of an array library. Its own transformations see each."""

    run: Callable[[Point], Given]  # It changes nothing, and gives the written tensors.
    zeros_like: Callable[[Any], Any]
    ones_like: Callable[[Any], Any]
    detach: Callable[[Any], Any]
    is_float: Callable[[Any], bool]
    wants_fixed_sums: Callable[[], bool] = lambda: False


class Backward(NamedTuple):
    """An adjoint, and whose gradients it takes and gives."""

    adjoint: KernelHandle
    taken: list[str]
    given: list[str]


def outputs_of(kernel: KernelHandle, given: Names, wanted: Names) -> tuple[list[str], list[str]]:
    """Those that the call allocates, and those whose first values need a gradient."""
    allocated = [name for name in kernel._outputs if name not in given]
    return allocated, [name for name in kernel._outputs if name in wanted]


@functools.cache
def forward_half(kernel: KernelHandle, given: Names, wanted: Names) -> KernelHandle:
    """It does what the kernel does, and also gives the tensor SAVED."""
    return derived(kernel, "forward", list(wanted), *outputs_of(kernel, given, wanted))


def half_that_saves(
    kernel: KernelHandle,
    given: Names,
    wanted: Names,
    arguments: Callable[[KernelHandle], Given],
    is_outline: bool,
) -> KernelHandle | None:
    """The forward half, if a call with these arguments gains by it."""
    if kernel._derivation or not wanted:
        return None
    forward = forward_half(kernel, given, wanted)
    if forward in WITHOUT_GRADIENT:
        return None
    try:
        return forward if forward._native.saves_values(arguments(forward), is_outline) else None
    except CompileError:
        WITHOUT_GRADIENT.add(forward)
        return None


@functools.cache
def plan_backward(
    kernel: KernelHandle, given: Names, wanted: Names, known: Names, has_saved: bool, is_fixed: bool
) -> Backward:
    """Some of the given tensors need a gradient, and that of some written ones is known."""
    involved = [p for p in kernel._parameters if p.name in wanted or p.name in known]
    allocated, kept = outputs_of(kernel, given, wanted)
    lists = [[p.name for p in involved], allocated, kept, *[[FIXED_SUMS]] * is_fixed]
    return Backward(
        derived(kernel, "backward" if has_saved else "grad", *lists),
        [p.name for p in involved if p.permission != "read"],
        [p.name for p in involved if p.permission != "out" or p.name in kept],
    )


def gradients_at(
    library: Operations, point: Point, given: Names, wanted: Names, known: Given
) -> Given:
    """The call was `given` some tensors, but `point` has all, as the adjoint takes them."""
    has_saved, is_fixed = SAVED in point.tensors, library.wants_fixed_sums()
    plan = plan_backward(point.kernel, given, wanted, tuple(known), has_saved, is_fixed)
    tensors, names = dict(point.tensors), plan.adjoint._derivatives
    for name in plan.taken:
        tensors[names[name]] = known[name] if name in known else library.zeros_like(tensors[name])
    gradients = library.run(Point(plan.adjoint, point.values, tensors))
    return {name: gradients[names[name]] for name in plan.given}


def tangent_call(
    library: Operations, point: Point, floats: Collection[str], tangents: Given
) -> Point:
    """`floats` names the written tensors that have a tangent afterwards."""
    kernel = point.kernel
    involved = [name for name in kernel._names if name in tangents or name in floats]
    allocated = [name for name in kernel._outputs if name not in point.tensors]
    kept = [name for name in kernel._written if name in tangents]
    derived = tangent_of(kernel, involved, allocated, kept)
    more = {
        own: tangents[name] if name in tangents else library.zeros_like(point.tensors[name])
        for name, own in derived._derivatives.items()
        if name in point.tensors
    }
    return Point(derived, point.values, point.tensors | more)


def tangents_at(
    library: Operations, point: Point, floats: Collection[str], tangents: Given
) -> Given:
    if step := adjoint_in(point.kernel):
        return AdjointCall(library, point, step).tangents(tangents)
    tangent = tangent_call(library, point, floats, tangents)
    results = library.run(tangent)
    return {name: results[tangent.kernel._derivatives[name]] for name in floats}


def adjoint_in(kernel: KernelHandle) -> Derivation | None:
    step = kernel._derivation
    return step if step and step.kind == "grad" else None


class AdjointCall:
    """Its derivatives are by x, which is the kernel's own inputs, and by the seeds g."""

    def __init__(self, library: Operations, point: Point, step: Derivation) -> None:
        self.library, self.point = library, point
        self.names = point.kernel._derivatives
        tensors, kernel = point.tensors, step.source
        own = [name for name in kernel._tensors if name in tensors]
        # An `out` tensor is the result of a launch, or stands in for that.
        results = [name for name in kernel._outputs if name not in step.kept]
        self.inputs = [name for name in own if name not in results]
        given = {
            name: library.detach(tensors[name]) if name in results else tensors[name]
            for name in own
            if name not in step.allocated
        }
        self.forward = Point(kernel, point.values, given)
        self.floats = [name for name in kernel._written if library.is_float(tensors[name])]
        self.seeds = {name: tensors[g] for name, g in self.names.items() if g in tensors}

    def gradients(self, wanted: Names, known: Given) -> Given:
        """Those of g . J v, where v is what is known."""
        tangent = tangent_call(self.library, self.forward, self.floats, self._by_owner(known))
        names = tangent.kernel._derivatives
        seeds = [name for name in self.seeds if self.names[name] in wanted]
        results = self.library.run(tangent) if seeds else self._results_for_adjoint(tangent)
        found = {self.names[name]: results[names[name]] for name in seeds}
        if inputs := tuple(name for name in self.inputs if name in wanted):
            weights = {names[name]: seed for name, seed in self.seeds.items()}
            found |= self._gradients_at(tangent, results, inputs, weights)
        return found

    def tangents(self, tangents: Given) -> Given:
        """The gradient by v of the tangent of g . J v.

        That is linear in v, so any v will do. Taking the gradient by x instead would assume a
        symmetric Hessian, which a `grad` clause need not give.
        """
        library = self.library
        moves = {name: tangents[name] for name in self.inputs if name in tangents}
        seeds = self._by_owner(tangents)
        if not moves:
            others = {
                self.names[name]: seeds[name] if name in seeds else library.zeros_like(seed)
                for name, seed in self.seeds.items()
            }
            return library.run(self.point._replace(tensors=self.point.tensors | others))
        owners = [name for name in self.inputs if name in self.names]
        ones = {name: library.ones_like(self.forward.tensors[name]) for name in owners}
        first = tangent_call(library, self.forward, self.floats, ones)
        once = first.kernel._derivatives
        floats = self.floats + [once[name] for name in self.floats]
        second = tangent_call(library, first, floats, moves)
        twice = second.kernel._derivatives
        weights = {twice[once[name]]: seed for name, seed in self.seeds.items()}
        weights |= {once[name]: seed for name, seed in seeds.items()}
        results = self._results_for_adjoint(first, second)
        found = self._gradients_at(second, results, tuple(once[name] for name in owners), weights)
        return {self.names[name]: found[once[name]] for name in owners}

    def _by_owner(self, derivatives: Given) -> Given:
        return {name: derivatives[g] for name, g in self.names.items() if g in derivatives}

    def _results_for_adjoint(self, *steps: Point) -> Given:
        """Those of the last. A derived adjoint takes only their types and shapes."""
        if steps[-1].kernel._adjoint_may_read_outputs:
            return self.library.run(steps[-1])
        alike = dict(self.point.tensors)
        for step in steps:
            alike |= {own: alike[name] for name, own in step.kernel._derivatives.items()}
        return alike

    def _gradients_at(self, point: Point, results: Given, wanted: Names, known: Given) -> Given:
        unwanted = [name for name in point.kernel._outputs if name not in wanted]
        outputs = {name: self.library.detach(results[name]) for name in unwanted}
        whole = point._replace(tensors=point.tensors | outputs)
        return gradients_at(self.library, whole, tuple(point.tensors), wanted, known)
