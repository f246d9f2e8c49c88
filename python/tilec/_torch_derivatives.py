"""A call's derivatives, each made of calls that have derivatives in turn.

With J the Jacobian of a kernel at x, its tangent gives J v and its adjoint gives J' g. An adjoint
cannot be derived again (compiler/gradient/tangent/tangent.h), but v . J' g = g . J v. So the
derivatives of an adjoint come from the adjoints of tangents.
"""

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

import torch

from ._kernel import Derivation, Given, KernelHandle, adjoint_of, tangent_of
from ._torch_call import Call, Tensors, empty_results, outputs_of, written_by

Names = tuple[str, ...]
Run = Callable[[Call, Tensors], Tensors]


class Point(NamedTuple):
    """A call, and the tensors that it is given, as they are before it."""

    kernel: KernelHandle
    values: Given
    tensors: Given

    def results(self, run: Run) -> Given:
        call = Call(self.kernel, tuple(self.tensors), self.values)
        results = run(call, list(self.tensors.values()))
        return dict(zip(written_by(self.kernel), results, strict=True))


class Backward(NamedTuple):
    """An adjoint, and whose gradients it takes and gives."""

    adjoint: KernelHandle
    taken: list[str]
    given: list[str]


@functools.cache
def plan_backward(kernel: KernelHandle, given: Names, wanted: Names, known: Names) -> Backward:
    """Some of the given tensors need a gradient, and that of some written ones is known."""
    involved = [p for p in kernel._parameters if p.name in wanted or p.name in known]
    allocated = [name for name in outputs_of(kernel) if name not in given]
    kept = [name for name in outputs_of(kernel) if name in wanted]
    return Backward(
        adjoint_of(kernel, [p.name for p in involved], allocated, kept),
        [p.name for p in involved if p.permission != "read"],
        [p.name for p in involved if p.permission != "out" or p.name in kept],
    )


def run_adjoint(run: Run, plan: Backward, values: Given, tensors: Given, known: Given) -> Given:
    """`tensors` has all of the kernel's, as the adjoint takes them."""
    for name in plan.taken:
        seed = known[name] if name in known else torch.zeros_like(tensors[name])
        tensors[plan.adjoint._derivatives[name]] = seed
    gradients = run(Call(plan.adjoint, tuple(tensors), values), list(tensors.values()))
    return dict(zip(plan.given, gradients, strict=True))


def gradients_at(run: Run, point: Point, results: Given, wanted: Names, known: Given) -> Given:
    kernel = point.kernel
    outputs = {name: results[name].detach() for name in outputs_of(kernel) if name not in wanted}
    plan = plan_backward(kernel, tuple(point.tensors), wanted, tuple(known))
    return run_adjoint(run, plan, point.values, point.tensors | outputs, known)


def tangent_at(point: Point, floats: Collection[str], tangents: Given) -> Point:
    """`floats` names the written tensors that have a tangent afterwards."""
    kernel = point.kernel
    involved = [name for name in kernel._names if name in tangents or name in floats]
    allocated = [name for name in outputs_of(kernel) if name not in point.tensors]
    kept = [name for name in written_by(kernel) if name in tangents]
    derived = tangent_of(kernel, involved, allocated, kept)
    more = {
        own: tangents[name] if name in tangents else torch.zeros_like(point.tensors[name])
        for name, own in derived._derivatives.items()
        if name in point.tensors
    }
    return Point(derived, point.values, point.tensors | more)


def tangents_at(run: Run, point: Point, floats: Collection[str], tangents: Given) -> Given:
    tangent = tangent_at(point, floats, tangents)
    results = tangent.results(run)
    return {name: results[tangent.kernel._derivatives[name]] for name in floats}


def results_for_adjoint(run: Run, point: Point) -> Given:
    return point.results(run if point.kernel._adjoint_may_read_outputs else empty_results)


class AdjointCall:
    """Its derivatives are by x, which is the kernel's own inputs, and by the seeds g."""

    def __init__(self, run: Run, point: Point, how: Derivation) -> None:
        self.run, self.point = run, point
        self.names = point.kernel._derivatives
        tensors, kernel = point.tensors, how.source
        own = [name for name in kernel._tensors if name in tensors]
        # An `out` tensor is the result of a launch, or stands in for that.
        results = [name for name in outputs_of(kernel) if name not in how.kept]
        self.inputs = [name for name in own if name not in results]
        given = {
            name: tensors[name].detach() if name in results else tensors[name]
            for name in own
            if name not in how.allocated
        }
        self.forward = Point(kernel, point.values, given)
        self.floats = [name for name in written_by(kernel) if tensors[name].is_floating_point()]
        self.seeds = {name: tensors[g] for name, g in self.names.items() if g in tensors}

    def by_owner(self, derivatives: Given) -> Given:
        return {name: derivatives[g] for name, g in self.names.items() if g in derivatives}

    def gradients(self, wanted: Names, known: Given) -> Given:
        """Those of g . J v, with v the known ones."""
        tangent = tangent_at(self.forward, self.floats, self.by_owner(known))
        names = tangent.kernel._derivatives
        seeds = [name for name in self.seeds if self.names[name] in wanted]
        results = tangent.results(self.run) if seeds else results_for_adjoint(self.run, tangent)
        found = {self.names[name]: results[names[name]] for name in seeds}
        if inputs := tuple(name for name in self.inputs if name in wanted):
            weights = {names[name]: seed for name, seed in self.seeds.items()}
            found |= gradients_at(self.run, tangent, results, inputs, weights)
        return found

    def tangents(self, tangents: Given) -> Given:
        """The gradient by v of the tangent of g . J v.

        That is linear in v, so any v will do. Taking the gradient by x instead would assume a
        symmetric Hessian, which a `grad` clause need not give.
        """
        moves = {name: tangents[name] for name in self.inputs if name in tangents}
        seeds = self.by_owner(tangents)
        if not moves:
            others = {
                self.names[name]: seeds[name] if name in seeds else torch.zeros_like(seed)
                for name, seed in self.seeds.items()
            }
            return self.point._replace(tensors=self.point.tensors | others).results(self.run)
        owners = [name for name in self.inputs if name in self.names]
        ones = {name: torch.ones_like(self.forward.tensors[name]) for name in owners}
        first = tangent_at(self.forward, self.floats, ones)
        once = first.kernel._derivatives
        second = tangent_at(first, [*self.floats, *(once[name] for name in self.floats)], moves)
        twice = second.kernel._derivatives
        weights = {twice[once[name]]: seed for name, seed in self.seeds.items()}
        weights |= {once[name]: seed for name, seed in seeds.items()}
        results = results_for_adjoint(self.run, second)
        found = gradients_at(self.run, second, results, tuple(map(once.__getitem__, owners)), weights)
        return {self.names[name]: found[once[name]] for name in owners}
