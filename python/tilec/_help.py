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
    before, header, is_alone = _native.declaration_of(kernel)
    opening = re.match(r"\s*(/\*.*?\*/|([ \t]*//[^\n]*\n)*)", before, re.DOTALL)
    comment = comment_at_end(before) or comment_at_end(opening[0] if is_alone and opening else "")
    # `help` keeps the indentation of later lines only if the first is empty.
    return f"\n{header.strip()}\n\n{comment}".rstrip()
