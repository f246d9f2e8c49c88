"""`tilec --format`."""

import random
import re
import textwrap

from tool_test import ROOT, ToolTest

TOKEN = re.compile(
    r'//.*\S|//|/\*(?s:.*?)\*/|"(?:[^"\\\n]|\\.)*"|\d[\d_]*(?:\.\d[\d_]*)?[eE][-+]?\d+|\d+\.\d+|\w+'
    r"|\.\.\.?|\+:|->|\|\||&&|(?:<<|>>|[-+*/%&|^=!<>])=|<<|>>|\S"
)

TIDY = """\
// Caf\u00e9 "as typed"   .
import linalg;

const A = [1; 4];    // Lined
const BCD = - -1.5;  // up.

struct Pair<N> {
  x: tensor<f32>[N, 2],
  y: f32 = 0,
}

fn *(a: Pair, b) -> f32 { return a.y * -b /* inline */ + 1; }

kernel k<T: float, B = 1 << 4>(x: tensor<T>[...M, N],
                               y: out tensor<T>[...M, N])
    blocks(M) hint(stages = 2) {
  let t: tile<T>[B] in blocked(4, 4) = load(x[tid(), 0 +: B]);
  let f = |a, (b, _)| !(a < b) ||
          a > ~b;
  for i in 0..N step 2 {
    if i == 0 {} else if t[::2][i] > t[1:, :i + 1][0] { continue; }
    // Before the end.
  }
  map(|v| {
    print("a  //  b", v, | | 1);
  }, t);
}
"""


class FormatTest(ToolTest):
    def formatted(self, text):
        return self.tilec("-", "--format", input=text).stdout

    def test_spaces_follow_from_the_tokens(self):
        spread = "\n".join(
            line if "//" in line or '"' in line else "\t " + "   ".join(TOKEN.findall(line)) + " "
            for line in TIDY.splitlines()
        )
        spread = "\n\n" + spread.replace("\n\t  \n", "\n\n\n\n").replace(
            "    // Before", "// Before"
        )
        self.assertEqual(self.formatted(spread), TIDY)
        self.assertEqual(
            self.formatted("fn f(x){return x*-x[1:2].y;}"), "fn f(x) { return x * -x[1:2].y; }\n"
        )
        self.assertEqual(self.formatted(" \n"), "")

    def test_a_long_line_is_broken_at_its_outermost_place(self):
        a, b = "a" * 50, "b" * 50
        expected = f"""\
            fn f() {{
              g({a}, {b},
                h({a}, {b}));
              return {a} + {b} +
                     ({a} * {b});
            }}
        """
        expected = textwrap.dedent(expected)
        self.assertEqual(self.formatted(" ".join(expected.split())), expected)

    def test_real_programs_keep_their_tokens_and_settle_at_once(self):
        chance = random.Random(23)
        sources = sorted([*ROOT.glob("examples/*.tile"), *ROOT.glob("tests/programs/*/*.tile")])
        originals = {}
        for number, path in enumerate(chance.sample(sources, 60)):
            tokens = TOKEN.findall(path.read_text())
            breaks = chance.choice([0, 0.02, 0.3])
            text = "".join(
                t + ("\n" if t[:2] == "//" or chance.random() < breaks else " ") for t in tokens
            )
            originals[self.write(f"{number}.tile", text)] = tokens
        self.tilec(*originals, "--format", "--check", status=1)
        self.tilec(*originals, "--format")
        for name, tokens in originals.items():
            self.assertEqual(TOKEN.findall(self.read(name).decode()), tokens)
        self.tilec(*originals, "--format", "--check")

    def test_a_file_keeps_its_mark_and_its_line_endings(self):
        def as_windows_saves(text):
            return ("\ufeff" + text.replace("\n", "\r\n")).encode()

        self.write("k.tile", as_windows_saves(TIDY.replace("import ", "import   ")))
        error = self.tilec("k.tile", "--format", "--check", status=1).stderr
        self.assertIn("k.tile:2 is not formatted", error)
        self.tilec("k.tile", "--format")
        self.assertEqual(self.read("k.tile"), as_windows_saves(TIDY))
        self.tilec("k.tile", "--format", "--check")

    def test_a_file_with_a_mistake_stays_as_it_was(self):
        broken = {
            "a.tile": b"fn  f( { 1 }",
            "b.tile": b"fn  f() {} /* open",
            "c.tile": b"\xff\xfef\0n\0",
        }
        for name, contents in broken.items():
            self.write(name, contents)
        self.write("d.tile", "fn  f(){}")
        names = [*broken, "missing.tile", "d.tile"]
        error = self.tilec(*names, "--format", status=1, errors="replace").stderr
        self.assert_has(error, "a.tile:1:8: error", "b.tile:1:12: error", "c.tile", "missing.tile")
        self.assertEqual({name: self.read(name) for name in broken}, broken)
        self.assertEqual(self.read("d.tile"), b"fn f() {}\n")
        self.assertEqual(self.files(), [*broken, "d.tile"])

    def test_it_takes_no_option_of_the_compiler(self):
        error = self.tilec(
            self.write("k.tile", "fn  f(){}"), "--format", "-o", "x", status=2
        ).stderr
        self.assertIn("--output does not go with --format", error)
        self.assertEqual(self.read("k.tile"), b"fn  f(){}")
