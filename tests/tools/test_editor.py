"""`tilec --lsp`, over its standard streams and in Neovim."""

import json
import os
import shutil
import subprocess
import unittest
from pathlib import Path
from urllib.parse import unquote, urlparse

import numpy as np
from manual import blocks
from tool_test import BIN, PATIENCE, ROOT, ToolTest

SOURCE = """\
// tilerun k.tile 'x=randn(2, 256)' -D T=bf16 --arch sm_90a
struct Range { low, high }

// Twice its argument.
fn twice(v) { return 2 * v; }

kernel scale<T, N>(x: tensor<T>[M, N], y: out tensor<T>[M, N]) blocks(M) threads(64) {
  let v = f32(load(x[tid()]));
  let max = max(v, axis = 0);
  let range = Range(min(v), max(v));
  for i in 0..2 { let v = i; print(v); }
  store(y[tid()], T(twice(v) / (max - range.low)));
}
"""


def place(text, marked):
    """The position of the `|` in `marked`, a part of the text. Columns are in UTF-16."""
    before = text[: text.index(marked.replace("|", "")) + marked.index("|")]
    column = len(before.rpartition("\n")[2].encode("utf-16-le")) // 2
    return {"line": before.count("\n"), "character": column}


class ServerTest(ToolTest):
    def setUp(self):
        super().setUp()
        pipe = subprocess.PIPE
        self.server = self.enterContext(
            subprocess.Popen([BIN / "tilec", "--lsp"], stdin=pipe, stdout=pipe)
        )
        self.addCleanup(self.server.kill)
        self.texts = {}
        self.request("initialize", {"capabilities": {}})

    def send(self, method, parameters, **more):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": parameters, **more})
        assert self.server.stdin
        self.server.stdin.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        self.server.stdin.flush()

    def receive(self):
        assert self.server.stdout
        length = int(self.server.stdout.readline().split(b":")[1])
        return json.loads(self.server.stdout.read(length + 2))

    def request(self, method, parameters):
        self.send(method, parameters, id=1)
        return self.receive()["result"]

    def file(self, name="k.tile"):
        return {"uri": (self.folder / name).as_uri()}

    def type(self, text, name="k.tile"):
        """Gives the diagnostics."""
        file = {**self.file(name), "version": 1}
        if name in self.texts:
            self.send(
                "textDocument/didChange", {"textDocument": file, "contentChanges": [{"text": text}]}
            )
        else:
            self.send(
                "textDocument/didOpen",
                {"textDocument": {**file, "languageId": "tile", "text": text}},
            )
        self.texts[name] = text
        return self.receive()["params"]["diagnostics"]

    def ask(self, what, marked, **more):
        position = place(self.texts["k.tile"], marked)
        return self.request(
            f"textDocument/{what}", {"textDocument": self.file(), "position": position, **more}
        )

    def hover(self, marked):
        return self.ask("hover", marked)["contents"]["value"]

    def offered(self, marked):
        return [item["label"] for item in self.ask("completion", marked)["items"]]

    def assert_places(self, found, *marked, text=SOURCE):
        self.assertEqual(
            [each["range"]["start"] for each in found], [place(text, m) for m in marked]
        )

    def test_diagnostics_come_and_go(self):
        self.assertEqual(self.type(SOURCE), [])
        slip = SOURCE.replace("print(v)", 'print("\u00e9\U0001f600", rnage)').replace("\n", "\r\n")
        found = self.type(slip)
        self.assert_places(found, "|rnage", text=slip)
        self.assert_has(found[0]["message"], "unknown name `rnage`", "did you mean `range`?")
        self.assertEqual(self.type(SOURCE), [])

    def test_a_broken_file_has_its_other_mistakes_and_no_false_ones(self):
        text = SOURCE.replace("max(v, axis = 0)", "max(v, ").replace("print(v)", "print(oops)")
        text = text.replace("fn twice(v)", "fn twice(v")
        found = self.type(text)
        self.assert_places(found, "twice(v |{", "max(v, |;", "|oops", text=text)
        self.assertIn("v: tile<f32>[256]", self.hover("max(|v, ;"))

    def test_every_stage_of_typing_is_answered(self):
        for end in range(0, len(SOURCE), 5):
            for text in [SOURCE[:end], SOURCE[:end] + SOURCE[end + 9 :]]:
                self.assertNotIn("internal error", str(self.type(text)))
                position = {
                    "line": text.count("\n", 0, end),
                    "character": end - text.rfind("\n", 0, end) - 1,
                }
                for what in ["signatureHelp", "definition"]:
                    self.request(
                        f"textDocument/{what}", {"textDocument": self.file(), "position": position}
                    )

    def test_the_examples_have_no_errors(self):
        for path in ROOT.glob("examples/*.tile"):
            with self.subTest(path.name):
                self.assertEqual(self.type(path.read_text(), path), [])

    def test_hover(self):
        self.type(SOURCE)
        self.assert_has(
            self.hover("let |v = f32"),
            "v: tile<f32>[256]",
            "Layout: `threads(64) * items(4)`",
            "on sm_90a",
            "load `x`: 1 instruction of 8 bytes a thread; coalesced",
        )
        self.assertIn("Layout: `threads(64) * items(4)`", self.hover("twice(|v) /"))
        self.assertIn("T: type = bf16", self.hover("|T(twice"))
        self.assertIn("x: tensor<bf16>[M, 256]", self.hover("(|x: tensor"))
        self.assertIn("low: f32", self.hover("range.l|ow"))
        self.assert_has(self.hover("T(|twice"), "fn twice(v)", "Twice its argument.")
        self.assert_has(self.hover("|load("), "fn load(place, fill?)", ">>> ")
        self.assertIn("greatest of all elements", self.hover("min(v), |max(v)"))
        self.assertIsNone(self.ask("hover", "Twice |its"))

    def test_bindings_come_from_the_comment(self):
        unbound = self.type(SOURCE.partition("\n")[2])
        self.assertEqual([each["severity"] for each in unbound], [3, 3])
        self.assertIn("// tilerun k.tile -k scale -D T=VALUE", unbound[0]["message"])
        np.save(self.folder / "x.npy", np.ones((2, 64), np.float16))
        self.assertEqual(self.type(SOURCE.replace("'x=randn(2, 256)' -D T=bf16", "x=x.npy")), [])
        self.assertIn("x: tensor<f16>[M, 64]", self.hover("(|x: tensor"))
        self.assertIn(
            "`U` is not a compile-time", self.type(SOURCE.replace("-D T", "-D U"))[0]["message"]
        )

    def test_completion(self):
        self.type(SOURCE.replace("print(v);", "ra"))
        names = self.offered("i; ra|")
        self.assertEqual(names[:4], ["v", "i", "range", "max"])
        self.assertLessEqual({"M", "x", "twice", "cumsum", "exp", "while"}, set(names))
        self.assertFalse([name for name in names if name[0] == "_" or name in ("svd", "scale")])
        self.assertNotIn("range", self.offered("|let max"))
        self.assertEqual(self.offered("Twice its|"), [])
        self.type(SOURCE.replace("range.low", "range."))
        self.assertEqual(self.offered("range.|"), ["low", "high"])
        self.type("import algorithms;\npipeline p() {\n  launch de\n}\nimport l")
        self.assertIn("device_sort", self.offered("launch de|"))
        self.assertIn("linalg", self.offered("import l|"))

    def test_signatures(self):
        for call, parameter in [
            ("clamp(v, min([1, 2]), ", "high"),
            ("clamp(v, [1, ", "low"),
            ("sum(v, keepdims = ", "keepdims = false"),
            ("print(1, 2, ", "values..."),
            ("twice(", "v"),
        ]:
            self.type(SOURCE.replace("print(v);", call))
            shown = self.ask("signatureHelp", f"i; {call}|")
            signature = shown["signatures"][shown["activeSignature"]]
            begin, end = signature["parameters"][shown["activeParameter"]]["label"]
            self.assertEqual(signature["label"][begin:end], parameter)
        self.assertIsNone(self.ask("signatureHelp", "|let max"))

    def test_definitions_and_references(self):
        self.type(SOURCE)
        self.assert_places(self.ask("definition", "twice(|v) /"), "let |v = f32")
        self.assert_places(self.ask("definition", "print(|v)"), "let |v = i")
        self.assert_places(self.ask("definition", "blocks(|M)"), "[|M, N], y")
        self.assertEqual(self.ask("definition", "|threads(64)"), [])
        uses = self.ask("references", "let |max", context={"includeDeclaration": True})
        self.assert_places(uses, "let |max", "(|max - ")
        (found,) = self.ask("definition", "|min(v)")
        lines = Path(unquote(urlparse(found["uri"]).path)).read_text().splitlines()
        self.assertRegex(lines[found["range"]["start"]["line"]], "^fn min<")

    def test_one_name_in_thousands_of_functions(self):
        text = "".join(f"fn f{i}(x: tensor<f32>[N]) {{ return N + {i}; }}\n" for i in range(4000))
        self.assertEqual(self.type(text), [])
        uses = self.ask("references", "|N + 1234;", context={"includeDeclaration": True})
        self.assert_places(uses, "f1234(x: tensor<f32>[|N", "|N + 1234;", text=text)

    def test_a_file_that_is_too_large_is_not_read(self):
        (found,) = self.type(";" * (4 << 20 | 1))
        self.assertIn("a source may have at most 4194304", found["message"])
        self.assertEqual(self.request("textDocument/formatting", {"textDocument": self.file()}), [])
        self.assertEqual(self.type(SOURCE), [])

    def test_imports(self):
        helper, text = (
            "fn one() { return 1; }\n",
            'import "my lib.tile";\nkernel k() threads(one()) {}\n',
        )
        self.assertIn("cannot find", self.type(text)[0]["message"])
        self.type(helper, self.write("my lib.tile", helper))
        self.send("textDocument/didSave", {"textDocument": self.file("my lib.tile")})
        self.assertEqual(self.receive()["params"]["diagnostics"], [])
        self.assertEqual(self.ask("definition", "(|one")[0]["uri"], self.file("my lib.tile")["uri"])
        self.assertEqual(
            len(self.ask("references", "(|one", context={"includeDeclaration": True})), 2
        )
        self.assertEqual(
            len(self.ask("references", "(|one", context={"includeDeclaration": False})), 1
        )
        self.write("my lib.tile", "fn one() { return oops; }")
        found = self.type(text)
        self.assert_places(found, "(|one", text=text)
        self.assertIn("my lib.tile:1:19: unknown name", found[0]["message"])

    def test_formatting_and_leaving(self):
        self.type("fn  f(){}")
        (edit,) = self.request("textDocument/formatting", {"textDocument": self.file()})
        self.assertEqual(
            (edit["newText"], edit["range"]["end"]), ("fn f() {}\n", {"line": 0, "character": 9})
        )
        self.request("shutdown", None)
        self.send("exit", None)
        self.assertEqual(self.server.wait(PATIENCE), 0)


IN_NEOVIM = """
vim.cmd.edit("k.tile")
assert(vim.wait(60000, function() return #vim.diagnostic.get(0) > 0 end))
io.write(vim.diagnostic.get(0)[1].message, "\\n")
vim.cmd("silent %s/oops/v/")
assert(vim.wait(60000, function() return #vim.diagnostic.get(0) == 0 end))
vim.fn.search("twice(v) /")
for _, what in ipairs({ "hover", "definition", "completion" }) do
  local cursor = vim.lsp.util.make_position_params(0, "utf-16")
  io.write(vim.json.encode(vim.lsp.buf_request_sync(0, "textDocument/" .. what, cursor, 60000)))
end
vim.lsp.buf.format({ timeout_ms = 60000 })
vim.cmd("silent write")
"""


@unittest.skipUnless(shutil.which("nvim"), "skipped: no Neovim")
class NeovimTest(ToolTest):
    def test_the_lines_in_the_manual(self):
        (setup,) = blocks("lua")
        self.write("k.tile", SOURCE.replace("print(v)", "print( oops )"))
        result = subprocess.run(
            ["nvim", "--clean", "-n", "-l", self.write("try.lua", setup.text + IN_NEOVIM)],
            cwd=self.folder,
            env={
                **os.environ,
                "PATH": f"{BIN}:{os.environ['PATH']}",
                "XDG_STATE_HOME": str(self.data_home),
            },
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assert_has(
            result.stdout, "unknown name `oops`", "Twice its argument.", '"line":4', '"cumsum"'
        )
        self.assertEqual(self.read("k.tile").decode(), SOURCE)
