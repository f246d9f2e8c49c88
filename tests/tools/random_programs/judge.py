"""Runs a program with tilerun, compares it with NumPy, and shrinks one that disagrees."""

import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from . import resident
from .pipeline import Pipeline
from .program import Program, State

TOLERANCE = 1e-7
NUDGE = 1e-6
GRADIENT_TOLERANCE = 1e-5
# What the compiler may rightly say of a program that is well typed.
LIMITS = ("bytes of shared memory here", "threads holds at most", "which is overwritten")


class Refused(Exception):
    pass


class Failed(Exception):
    pass


def compare(name: str, found: np.ndarray, expected: np.ndarray, slack) -> None:
    is_close = abs(found - expected) <= slack if np.any(slack) else found == expected
    is_close |= np.isnan(found) & np.isnan(expected)
    if not is_close.all():
        at = tuple(np.argwhere(~is_close)[0].tolist())
        raise Failed(f"wrong: {name}{list(at)} is {found[at]}, not {expected[at]}")


class Checked(ABC):
    @abstractmethod
    def check(self, folder: Path) -> None: ...

    def failure(self) -> str | None:
        with tempfile.TemporaryDirectory() as folder:
            try:
                self.check(Path(folder))
            except Failed as failed:
                return str(failed)
        return None


@dataclass(frozen=True)
class Trial(Checked):
    program: Program | Pipeline
    options: tuple[str, ...]  # For tilerun.
    layouts: int = 0
    gradient: bool = False
    prefix: tuple[str, ...] = ()  # A command to run tilerun under.
    picky: bool = False  # Whether it leaves some gradients out, and has others added to.
    form: tuple[str, ...] = ()  # Options for a second adjoint, which must agree with the first.

    def save(self, folder: Path, given: State, wanted) -> list[str]:
        """Writes the files, and gives the arguments that run it in that folder."""
        (folder / "program.tile").write_text(self.program.source(self.layouts))
        for name, array in given.items():
            np.save(folder / f"{name}.npy", array)
        inputs = [f"{name}={name}.npy" for name in given]
        return ["program.tile", *inputs, *(f"-o{n}={n}.out.npy" for n in wanted), *self.options]

    def run(self, folder: Path, given: State, wanted, *more: str) -> State:
        arguments = [*self.save(folder, given, wanted), *more]
        (folder / "command").write_text(" ".join(["tilerun", *arguments]) + "\n")
        status, message = resident.tilerun(self.prefix, folder, arguments)
        if status == 1 and any(limit in message for limit in LIMITS):
            raise Refused(message)
        if status != 0:
            raise Failed(f"status {status}: {message[:1500]}")
        return {name: np.load(folder / f"{name}.out.npy") for name in wanted}

    def check(self, folder: Path) -> None:
        data = {each.name: each.data for each in self.program.tensors()}
        expected = self.program.evaluate()
        # Shrinking may have taken away what filled a scratch tensor.
        is_unfilled = any(np.isnan(x).any() for x in expected.values() if x.dtype == "f8")
        if not expected or not data or is_unfilled:
            return
        if self.gradient:
            return self.check_gradient(folder, data, expected)
        for name, array in self.run(folder, data, expected).items():
            slack = TOLERANCE * (1 + abs(expected[name]).max()) if array.dtype == "f8" else 0
            compare(name, array, expected[name], slack)

    def check_gradient(self, folder: Path, data: State, results: State) -> None:
        """Compares each input's gradient with the slope along a direction, and with the tangent."""
        numbers = np.random.default_rng(self.program.seed)
        seeds = {name: numbers.standard_normal(array.shape) for name, array in results.items()}
        given = data | {f"d_{name}": seed for name, seed in seeds.items()}
        wanted, options, starts = list(data), ["--grad"], {}
        if self.picky:
            wanted = [name for name in data if numbers.random() < 0.6] or wanted
            options += [f"--wrt={name}" for name in wanted]
            added = [name for name in wanted if name not in results and numbers.random() < 0.5]
            starts = {f"d_{name}": numbers.standard_normal(data[name].shape) for name in added}
        gradients = self.run(folder, given | starts, [f"d_{name}" for name in wanted], *options)
        if self.form:
            for name, other in self.run(
                folder, given | starts, gradients, *options, *self.form
            ).items():
                compare(name, other, gradients[name], TOLERANCE * (1 + abs(other).max()))
        gradients |= {name: gradients[name] - start for name, start in starts.items()}

        def loss(name, step):
            moved = self.program.evaluate({name: data[name] + step})
            return np.concatenate([(moved[key] * seed).ravel() for key, seed in seeds.items()])

        directions = {name: numbers.standard_normal(data[name].shape) for name in wanted}
        for name, direction in directions.items():
            here, ahead, behind = (loss(name, side * NUDGE * direction) for side in (0, 1, -1))
            rising, falling = (ahead - here) / NUDGE, (here - behind) / NUDGE
            slack = GRADIENT_TOLERANCE * (abs(rising).sum() + 1) + 1e-9 * abs(here).sum()
            if abs(rising - falling).sum() > 100 * slack:
                continue  # There is a kink or a step here.
            slope = (rising + falling).sum() / 2
            found = (gradients[f"d_{name}"] * direction).sum()
            if not abs(found - slope) <= slack + abs((rising - falling).sum()):
                raise Failed(f"wrong: d_{name} gives the slope {found}, not {slope}")
        tangents = self.checked_tangents(folder, data, results, directions)
        forwards = np.concatenate([(tangents[name] * seeds[name]).ravel() for name in results])
        backwards = sum((gradients[f"d_{name}"] * v).sum() for name, v in directions.items())
        if not abs(forwards.sum() - backwards) <= TOLERANCE * (abs(forwards).sum() + 1):
            raise Failed(f"wrong: the tangent gives {forwards.sum()}, the adjoint {backwards}")

    def checked_tangents(self, folder: Path, data: State, results: State, directions: State):
        """Compares each element with its slope."""
        given = data | {f"t_{name}": direction for name, direction in directions.items()}
        found = self.run(folder, given, [*results, *(f"t_{y}" for y in results)], "--tangent")
        ahead, behind = (
            self.program.evaluate({x: data[x] + side * NUDGE * v for x, v in directions.items()})
            for side in (1, -1)
        )
        for name, here in results.items():
            rising, falling = (ahead[name] - here) / NUDGE, (here - behind[name]) / NUDGE
            slack = GRADIENT_TOLERANCE * (abs(rising).max() + 1) + 1e-9 * abs(here).max()
            compare(name, found[name], here, TOLERANCE * (1 + abs(here).max()))
            compare(
                f"t_{name}",
                found[f"t_{name}"],
                (rising + falling) / 2,
                slack + abs(rising - falling),
            )
        return {name: found[f"t_{name}"] for name in results}

    def shrunk(self) -> "Trial":
        """The smallest that it finds with the same kind of failure."""
        kind = (self.failure() or "").partition(":")[0]
        trial = self
        while smaller := next(filter(lambda t: t.fails_as(kind), trial.smaller()), None):
            trial = smaller
        return trial

    def smaller(self):
        return (replace(self, program=program) for program in self.program.smaller())

    def fails_as(self, kind: str) -> bool:
        try:
            failure = self.failure()
        except Refused:
            return False
        return failure is not None and failure.partition(":")[0] == kind
