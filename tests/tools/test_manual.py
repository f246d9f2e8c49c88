"""Every code block in the README and the manual runs, and prints what the page shows after it.

The language of a block says how: see tests/README.md.
"""

import os
import re
import shlex
import shutil
import unittest

import numpy as np
from device_test import DeviceTest
from host_test import CC, COMPILE, LINK, HostTest
from manual import PAGES, blocks, blocks_in, session_of
from test_package import setting
from tool_test import BIN, ROOT, SANITIZED, ToolTest, defines_for

# test_editor.py runs Lua, and tests/python/test_manual.py runs Python.
LANGUAGES = {"tile", "sh", "repl", "usage", "c", "cpp", "cmake", "lua", "python"}
KERNEL = re.compile(r"^(?:kernel|pipeline) (\w+)", re.MULTILINE)

# Commands that cannot run here as they stand, and what does their work instead.
NOT_RUN_HERE = {
    "./dev test": "it is what runs this",
    "pip install .": "python/test_wheel.py",
    "./dev wheels": "python/test_wheel.py, for one Python",
    "torchrun --standalone --nproc-per-node gpu examples/train_distributed.py": (
        "python/test_training.py"
    ),
    "torchrun --standalone --nproc-per-node 2 examples/train_distributed.py --device cpu": (
        "python/test_training.py"
    ),
    'python examples/llama/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "What is a GPU?"': (
        "python/test_models.py, without the download and the tokenizer"
    ),
    "python examples/gpt/train.py README.md": "python/test_models.py",
    "python bench/scoreboard.py": "nothing: it is a benchmark",
    "python bench/scoreboard.py --part cpu": "nothing: it is a benchmark",
}

C_MAIN = """\
#include "softmax.h"
int main(void) { return tile_softmax__softmax(0, 0, 0) != TILERT_INVALID_ARGUMENT; }
"""
CPP_MAIN = """
int main() {
  static float x[4096], y[4096];
  run(x, y, 1, nullptr);
  return y[7] != 1.0F / 4096;
}
"""
AROUND_WORKSPACE = """\
#include <stdlib.h>
#include "ops.h"
static void* memory;
#define cudaMalloc(pointer, bytes) (*(pointer) = memory = malloc(bytes))
int main(void) {
  int32_t values[] = {3, 4}, total = 0;
  int64_t two = 2, one = 1;
  const DLTensor x = {values, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &two, 0, 0};
  const DLTensor sum = {&total, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &one, 0, 0};
  BLOCK
  free(memory);
  return total != 7;
}
"""


def commands_of(block):
    return [line.split(" # ")[0].strip() for line in block.text.splitlines()]


def kernels_on(page):
    """The page's blocks that have kernels, each under the name of its last."""
    found = (block for block in blocks("tile") if block.page == page)
    return {f"{names[-1]}.tile": b.text for b in found if (names := KERNEL.findall(b.text))}


class NoBlockEscapes(ToolTest):
    def test_each_has_a_language_that_is_run(self):
        self.assertEqual([str(b) for b in blocks() if b.language not in LANGUAGES], [])
        self.assertEqual({block.language for block in blocks()}, LANGUAGES)

    def test_only_tile_and_the_shell_show_output(self):
        self.assertEqual({block.language for block in blocks() if block.output}, {"tile", "sh"})

    def test_other_ways_to_write_one_are_refused(self):
        for block in ["```\nx\n```\n", "~~~sh\nx\n~~~\n", "    x\n", "  ```sh\n  x\n  ```\n"]:
            with self.subTest(block), self.assertRaises(ValueError):
                blocks_in("page.md", "Some text.\n\n" + block)

    def test_no_command_is_excused_in_vain(self):
        commands = {command for block in blocks("sh") for command in commands_of(block)}
        self.assertLessEqual(set(NOT_RUN_HERE), commands)

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for path, anchor in re.findall(
                r"\]\((?!https?:)([^)#]*)#?([^)]*)\)",
                re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text()),
            ):
                with self.subTest(page=page.name, link=path, anchor=anchor):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    if anchor:
                        titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                        anchors = [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
                        self.assertIn(anchor, anchors)


class TileOnCpu(DeviceTest):
    def check(self, block):
        source = block.text
        path = self.write("block.tile", source)
        if not KERNEL.search(source):
            threads = re.search(r"// With (\d+) threads", source)
            output = self.output("-e", source, *(["--threads", threads[1]] if threads else []))
        elif block.output is not None:
            command = re.search(r"// +tilerun \S+(.*)", source)
            output = self.output(path, *shlex.split(command[1] if command else ""))
        else:
            self.tilec(path, *defines_for(source, {"T": "f32", "N": 64}))
            commands = "".join(b.text for b in blocks("sh") if b.page == block.page)
            self.assertIn(f"{KERNEL.findall(source)[-1]}.tile", commands, "nothing runs it")
            return
        if block.output is not None:
            self.assertEqual(output, block.output)

    def test_blocks(self):
        for block in blocks("tile"):
            with self.subTest(str(block)):
                self.check(block)


class TileOnCuda(TileOnCpu):
    device = "cuda"


class Assembly(ToolTest):
    @unittest.skipUnless(shutil.which("ptxas"), "skipped: no ptxas")
    def test_the_text_of_each_clause_assembles(self):
        sources = [block.text for block in blocks("tile") if " asm(" in block.text]
        self.assertTrue(sources)
        for source in sources:
            functions, statements = source.rsplit("\n}\n", 1)
            kernel = f"{functions}\n}}\nkernel k() blocks(1) {{ {statements} }}"
            self.tilec(self.write("block.tile", kernel))


class OtherLanguages(HostTest):
    def setUp(self):
        super().setUp()
        # Copies, since tilec writes beside a source.
        for example in ROOT.glob("examples/*.tile"):
            self.write(f"examples/{example.name}", example.read_text())
        self.write("softmax.tile", self.read("examples/softmax.tile"))

    def test_shell(self):
        self.write("main.c", C_MAIN)
        # The tools are built already, and Tile is not installed.
        setup = f"""./dev() {{ test "$1" = run && tilerun "${{@:2}}"; }}
            cc() {{ {shlex.join(["command", CC, *COMPILE])} "$@" {shlex.join(LINK)} && ./a.out; }}
            PATH={shlex.quote(str(BIN))}:$PATH
            set -e"""
        for block in blocks("sh"):
            with self.subTest(str(block)):
                for name, source in kernels_on(block.page).items():
                    self.write(name, source)
                np.save(self.folder / "x.npy", np.ones((2, 4) if "softmax" in block.text else 4))
                script = [line for line in commands_of(block) if line not in NOT_RUN_HERE]
                status = int("error: " in (block.output or ""))
                output = self.command(
                    "bash", "-c", "\n".join([setup, *script]), status=status, input=b""
                )
                if block.output is not None:
                    self.assertEqual(output, block.output)

    def test_repl(self):
        for block in blocks("repl"):
            if block.page != "reference.md":  # See test_reference.py.
                entries, answers = session_of(block.text)
                self.assertEqual(self.tilerun(input=entries).stdout, answers, block)

    def test_usage_has_exactly_the_options(self):
        shown: dict[str, set[str]] = {}
        for block in blocks("usage"):
            words = re.findall(r"(?<=[ \[])(?:--?[a-zA-Z][a-z-]*|[A-Z_]{2,}\b)", block.text)
            shown.setdefault(re.split(r"\W", block.text)[0], set()).update(words)
        for tool in ["tilec", "tilerun"]:
            offered = set(re.findall(r"^  (-[\w-]+)", self.call(tool, "--help").stdout, re.M))
            options = {word for word in shown.pop(tool) if word.startswith("-")}
            self.assertEqual(options | {"-h", "--version"}, offered)
        parsed = re.findall(
            r"cmake_parse_arguments\(.*? ARG (.*?)\)",
            (ROOT / "cmake/TileKernels.cmake").read_text(),
            re.S,
        )
        keywords = set(re.findall(r"[A-Z_]+", parsed[0]))
        self.assertEqual(
            {word for word in shown.pop("tile_add_kernels") if word.isupper()}, keywords
        )
        self.assertEqual(shown, {})

    def test_c_with_the_cpus_memory(self):
        self.tilec(
            self.write("ops.tile", kernels_on("pipelines.md")["total.tile"]), "--emit=object"
        )
        for block in blocks("c"):
            self.run_c(AROUND_WORKSPACE.replace("BLOCK", block.text), "ops.o")

    def test_cpp_with_the_cpus_memory(self):
        self.tilec("softmax.tile", "-DT=f32", "-DN=4096", "--emit=object")
        for block in blocks("cpp"):
            source = block.text.replace("tilert::cuda()", "tilert::cpu()")
            self.run_cpp(f"using cudaStream_t = void*;\n{source}{CPP_MAIN}", "softmax.o")

    @unittest.skipIf(SANITIZED, "skipped: installed tools find no sanitizer")
    def test_cmake(self):
        cmake, prefix = setting("CMAKE_COMMAND"), self.folder / "installed"
        self.command(cmake, "--install", BIN.parent, "--prefix", prefix)
        self.write("main.cpp", C_MAIN)
        for block in blocks("cmake"):
            target = "" if "add_executable" in block.text else "add_executable(app main.cpp)\n"
            start = "cmake_minimum_required(VERSION 3.25)\nproject(app CXX)\n"
            self.write("CMakeLists.txt", start + target + block.text)
            self.command(cmake, "-B", "build", "-GNinja", env={**os.environ, "Tile_ROOT": prefix})
            self.command(cmake, "--build", "build")
            self.command("build/app")
