"""The magics `%%tile` and `%tile`, which `%load_ext tilec` defines."""

import re
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from . import _native
from ._errors import Error
from ._layout import Layout
from ._module import compile

COMMENT_OR_STRING = re.compile(r'//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*"')
KERNEL = re.compile(r"\b(kernel|pipeline)\s+\w")
DRAWING = re.compile(r'\s*:layout\s(?!.*\.svg"?\s*\Z)(.*)', re.DOTALL | re.IGNORECASE)


class Magics:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._repl = _native.Repl()

    @no_var_expand  # IPython would take Tile's braces for Python's expressions.
    def tile(self, line: str, cell: str | None = None) -> Layout | None:
        """Runs Tile.

        `%%tile [NAME]` with kernels is a source file. Each kernel becomes a Python name, or with
        NAME an attribute of that module.

        Any other `%%tile` cell, and a `%tile` line, is an entry or a command of Tile's REPL.
        `%tile :layout EXPRESSION` shows a picture.
        """
        try:
            if cell is not None and KERNEL.search(COMMENT_OR_STRING.sub(" ", cell)):
                return self._define(line.strip(), cell)
            if cell is not None and line.strip():
                raise UsageError("only a cell with a kernel takes a name")
            return self._obey(line if cell is None else cell)
        except Error as error:
            # The text points at the cell's own line, and a traceback would only bury it.
            lines = str(error).splitlines()
            error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
            raise

    def _define(self, name: str, cell: str) -> Any:
        if name and not name.isidentifier():
            raise UsageError(f"`%%tile` takes a name for the module, and `{name}` is none")
        module = compile("\n" + cell)  # The cell's first line is the magic's.
        self._shell.push({name: module} if name else {kernel: module[kernel] for kernel in module})

    def _obey(self, entry: str) -> Layout | None:
        if drawing := DRAWING.fullmatch(entry):
            return Layout(*self._repl.draw(drawing[1]))
        self._repl.obey(entry.strip() or ":help")
        return None


def register(shell: Any) -> None:
    shell.register_magic_function(Magics(shell).tile, "line_cell", "tile")
