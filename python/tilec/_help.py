"""What `help` and IPython's `?` show of a kernel."""

import inspect
import re
import textwrap

from . import _native


def comment_at_end(text: str) -> str:
    """The comment that ends on the line before the last, or on the last."""
    before = re.sub(r"\n?[ \t]*\Z", "", text, count=1)
    if before.endswith("*/") and "/*" in before:
        block = before[before.rindex("/*") : -2].lstrip("/*")
        return inspect.cleandoc(re.sub(r"(?m)^[ \t]*\*(?= |$)", "", block)).strip()
    lines = before.split("\n")
    comment: list[str] = []
    while lines and lines[-1].lstrip().startswith("//"):
        comment.insert(0, lines.pop().lstrip().lstrip("/"))
    return textwrap.dedent("\n".join(comment))


def documentation_of(kernel: _native.Kernel) -> str:
    before, header = _native.declaration_of(kernel)
    return f"{header.strip()}\n\n{comment_at_end(before)}".strip()
