"""Builds host programs against libtilert, with $CC, $CXX and $LDFLAGS."""

import os
import subprocess

from tool_test import BIN, PATIENCE, ROOT, ToolTest

CC = os.environ.get("CC", "cc")
CXX = os.environ.get("CXX", "c++")
LIBRARY = BIN.parent / "lib/libtilert.so"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
# The second has DLPack's header in a build folder, and the third in an installation.
HEADERS = [ROOT / "runtime/include", BIN.parent / "runtime/include", BIN.parent / "include"]
COMPILE = [*STRICT, *(f"-I{folder}" for folder in HEADERS)]
LINK = [f"-L{LIBRARY.parent}", f"-Wl,-rpath,{LIBRARY.parent}", "-ltilert"]
LINK += os.environ.get("LDFLAGS", "").split()


def command(*words, status=0, **options):
    """Gives all that it wrote."""
    done = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=PATIENCE, **options
    )
    output = done.stdout.decode(errors="replace")
    if done.returncode != status:
        raise AssertionError(f"{words} ended with status {done.returncode}:\n{output}")
    return output


class HostTest(ToolTest):
    def command(self, *words, **options):
        return command(*words, cwd=self.folder, **options)

    def run_c(self, source, *objects):
        self.write("main.c", source)
        self.command(CC, "-std=c99", "-Wstrict-prototypes", *COMPILE, "main.c", *objects, *LINK)
        return self.command("./a.out")

    def run_cpp(self, source, *objects):
        self.write("main.cpp", source)
        self.command(CXX, "-std=c++17", *COMPILE, "main.cpp", *objects, *LINK)
        return self.command("./a.out")
