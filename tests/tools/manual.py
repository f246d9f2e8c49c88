"""The code blocks of the README and the manual."""

import re
from dataclasses import dataclass

from tool_test import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# A `text` block straight after another is its output.
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n?```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
# All of Markdown's ways to start a block.
ANY_BLOCK = re.compile(r"```|~~~|<pre\b|\n\n(?: {4}|\t)")


@dataclass
class Block:
    page: str
    line: int
    language: str
    text: str
    output: str | None

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks_in(page, text):
    """Refuses a page with a block that this cannot read."""
    if stray := ANY_BLOCK.search(BLOCK.sub("-\n", text)):
        raise ValueError(f"{page} has a block that is indented or lacks a language: {stray[0]!r}")
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, *found.groups())
        for found in BLOCK.finditer(text)
    ]


def blocks(language=None):
    every = [block for page in PAGES for block in blocks_in(page.name, page.read_text())]
    return [block for block in every if language in (None, block.language)]


def session_of(text):
    """What a `repl` block types, and what it gets."""
    typed = re.compile(r"^(?:>>>|\.\.\.) (.*\n)", re.MULTILINE)
    return "".join(typed.findall(text)), typed.sub("", text)
