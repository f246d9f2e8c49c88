"""Layouts as pictures."""

import dataclasses

from . import _native


@dataclasses.dataclass(frozen=True, repr=False)
class Layout:
    """Which thread and item hold each element. A notebook shows `svg`, and a prompt the text."""

    __module__ = "tilec"

    notation: str
    text: str
    svg: str

    def __repr__(self) -> str:
        return f"{self.notation}\n{self.text}"

    def _repr_svg_(self) -> str:
        return self.svg


def layout(expression: str) -> Layout:
    """Draws a layout, or a tile's stated one, as in `layout("blocked(16, 4)")`."""
    return Layout(*_native.Repl().draw(expression))
