"""docs/reference.md is what the library's comments give, is whole, and its examples are true."""

import re

from manual import blocks_in, session_of
from tool_test import ROOT, ToolTest

PAGE = (ROOT / "docs/reference.md").read_text()


def examples_in(text):
    return [block.text for block in blocks_in("reference.md", text)]


def sections(text, marks):
    """The text under each heading of that level, by its title."""
    parts = re.split(rf"^{marks} (.*)\n", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


class ReferenceTest(ToolTest):
    def test_the_page_is_up_to_date(self):
        advice = "run: build/bin/tilec --reference >docs/reference.md"
        self.assertEqual(self.tilec("--reference").stdout.splitlines(), PAGE.splitlines(), advice)

    def test_each_name_has_a_meaning_and_an_example_that_uses_it(self):
        """The page lists every public name, whether or not it has a comment."""
        seen: set[str] = set()
        for module in sections(PAGE, "##").values():
            entries = sections(module, "###")
            for title, text in entries.items():
                names = ["*"] if title.startswith("Products") else title.split(", ")
                seen.update(names)
                for overload in re.split(r"\n`(?:fn|struct|pipeline) .*`\n", text)[-1:0:-1] or [
                    text
                ]:
                    with self.subTest(title):
                        self.assertRegex(overload.split("```")[0], r"\w.*\.\n")
                        other = re.search(r"See\s`(\w+)`", overload)
                        typed, answers = session_of(
                            examples_in(entries[other[1]] if other else overload)[0]
                        )
                        self.assertLessEqual(set(names), set(re.findall(r"\w+|\*", typed)))
                        self.assertNotEqual(answers, "")
        self.assertLessEqual({"exp", "f32", "relu", "svd", "Quat", "device_sort"}, seen)

    def test_the_examples_print_what_they_show(self):
        script, expected = "", []
        for title, text in sections(PAGE, "##").items():
            if title.startswith("Module "):
                script += f"import {title.split()[1]};\n"
            for example in examples_in(text):
                typed, answers = session_of(example)
                script += f"{typed}:threads auto\n:threads\n"
                expected.append((typed, answers))
        printed = self.tilerun(input=script).stdout.split("auto\n")[:-1]
        for (typed, answers), actual in zip(expected, printed, strict=True):
            with self.subTest(typed):
                self.assertEqual(actual, answers)

    def test_help_shows_the_same_text(self):
        asked = [":help clamp", ":help cos", ":help inverse", ":help linalg", ":help cumsun"]
        result = self.tilerun(input="\n".join(asked), status=1)
        signature, meaning, example = sections(PAGE, "###")["clamp"].strip().split("\n\n")
        self.assert_has(result.stdout, signature.strip("`"), meaning, *examples_in(example + "\n"))
        self.assert_has(result.stdout, "fn cos(x)\n", "fn inverse(m)", "fn inverse(q: Quat)")
        self.assert_has(
            result.stdout, "It needs `import linalg;`", "gives Quat, Transform, cholesky"
        )
        self.assert_has(result.stderr, "no `cumsun`", "did you mean `cumsum`?")
