"""Tile as other projects get it: from a CPack archive that was moved, or through FetchContent."""

import os
import re
import shutil
import tempfile
import time
from pathlib import Path

from host_test import CC, CXX, HostTest, command
from tool_test import BIN, ROOT

BUILD = BIN.parent
GLIBC = {"libc", "libm", "libdl", "libpthread", "librt", "ld-linux-x86-64"}
NOTICES = {
    *("antlr-cpp-runtime", "boost-cpp", "cuda-nvvm-tools", "dlpack", "fmt", "gcc", "llvmdev"),
    *("nlohmann_json", "zlib", "zstd-static"),
}
SOFTMAX_ROWS = "0.0321\n0.0871\n0.2369\n0.6439\n" + "0.2500\n" * 4

KERNEL = 'import "answer.tile";\nkernel k<N = 0>() threads(1) { print(ANSWER + N); }\n'
MAIN = """\
#include "k.h"
#include "plus.h"
int main(void) { return tile_k__k(NULL) || tile_plus__k(NULL); }
"""
PROJECT = """\
cmake_minimum_required(VERSION 3.25)
project(user C)
{get_tile}
add_library(kernels STATIC)
tile_add_kernels(kernels FILES k.tile INCLUDE_DIRECTORIES "my lib" ARCH sm_90a)
add_executable(user main.c)
target_link_libraries(user kernels)
add_subdirectory(more)
"""
MORE = """\
tile_add_kernels(user FILES ../k.tile NAME plus DEFINES N=100 OPTIONS -I "../my lib")
"""


def setting(name):
    return re.findall(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[0]


class ProjectTest(HostTest):
    environment: dict[str, str]

    def cmake(self, *arguments, **options):
        return self.command(setting("CMAKE_COMMAND"), *arguments, env=self.environment, **options)

    def write_project(self, get_tile):
        self.write("CMakeLists.txt", PROJECT.format(get_tile=get_tile))
        self.write("more/CMakeLists.txt", MORE)
        self.write("main.c", MAIN)
        self.write("k.tile", KERNEL)
        self.write("my lib/answer.tile", "const ANSWER = 1;")

    def assert_follows_an_import(self, build="build"):
        self.cmake("--build", build, "--target", "user", "--parallel", str(os.cpu_count()))
        self.assertEqual(self.command(f"{build}/user", env={}), "1\n101\n")
        self.assertNotIn("kernels of", self.cmake("--build", build, "--target", "user"))
        time.sleep(0.01)  # A file's time is that coarse.
        self.write("my lib/answer.tile", "const ANSWER = 2;")
        self.assertIn("kernels of", self.cmake("--build", build, "--target", "user"))
        self.assertEqual(self.command(f"{build}/user", env={}), "2\n102\n")


class Archive(ProjectTest):
    tile: Path
    ninja = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}"]

    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        command(setting("CMAKE_CPACK_COMMAND"), "-B", folder / "packed", cwd=BUILD)
        (archive,) = folder.glob("packed/*.tar.gz")
        command("tar", "xf", archive, cwd=folder)
        shutil.rmtree(folder / "packed")
        cls.tile = next(folder.iterdir()).rename(folder / "moved here")
        # The system's compiler where there is one, as a user would have.
        tools = {"CC": shutil.which("cc") or CC, "CXX": shutil.which("c++") or CXX}
        cls.environment = {"PATH": "/usr/bin:/bin", "CMAKE_PREFIX_PATH": str(cls.tile), **tools}

    def test_nothing_names_the_build_environment(self):
        toolchain = Path(setting("LLVM_DIR")).parents[2]
        files = [path for path in self.tile.rglob("*") if path.is_file()]
        self.assertGreater(len(files), 10)
        for path in files:
            contents = path.read_bytes()
            for folder in (ROOT, BUILD, toolchain):
                self.assertEqual(contents.find(f"{folder}/".encode()), -1, f"{path} has {folder}")

    def test_the_binaries_need_only_the_c_library(self):
        for name in ["bin/tilec", "bin/tilerun", "lib/libtilert.so"]:
            dynamic = self.command("readelf", "-d", self.tile / name)
            self.assertNotRegex(dynamic, "RPATH|RUNPATH")
            needed = set(re.findall(r"Shared library: \[([\w+-]+)", dynamic))
            self.assertIn("libc", needed)
            self.assertLessEqual(needed, GLIBC)
            versions = re.findall(
                r"GLIBC_2\.(\d+)", self.command("readelf", "-V", self.tile / name)
            )
            self.assertLessEqual(max(map(int, versions)), 28)

    def test_tilerun_runs_on_the_oldest_glibc(self):
        glibc = Path(self.command(CC, "-print-sysroot").strip(), "lib64")
        loader = [glibc / "ld-2.28.so", "--library-path", glibc]
        arguments = [self.tile / "share/tile/examples/softmax.tile", "x=[[0.0, 0.0]]"]
        output = self.command(
            *loader, self.tile / "bin/tilerun", *arguments, "--device=cpu", env={}
        )
        self.assertIn("[[0.5 0.5]]", output)

    def test_it_has_the_library_and_the_notices(self):
        share = self.tile / "share/tile"
        self.assertTrue((share / "stdlib/modules/fft.tile").is_file())
        noticed = {path.parent.name for path in share.glob("licences/*/*")}
        self.assertEqual(noticed, NOTICES)

    def test_tilerun_runs_softmax(self):
        source = self.tile / "share/tile/examples/softmax.tile"
        arguments = [source, "x=[[0.0, 0.0]]", "--device", "cpu"]
        self.assertIn("[[0.5 0.5]]", self.command(self.tile / "bin/tilerun", *arguments, env={}))

    def test_the_example_builds_and_runs(self):
        self.cmake("-S", self.tile / "share/tile/examples/cpp", "-B", "build", *self.ninja)
        self.cmake("--build", "build")
        self.assertEqual(self.command("build/softmax", env={}), SOFTMAX_ROWS)

    def test_ninja_follows_an_import(self):
        self.write_project("find_package(Tile 0.1 REQUIRED)")
        self.cmake("-B", "build", *self.ninja)
        self.assert_follows_an_import()

    def test_make_follows_an_import(self):
        if not shutil.which("make", path=self.environment["PATH"]):
            self.skipTest("skipped: no make")
        self.write_project("find_package(Tile REQUIRED)")
        self.cmake("-B", "build", "-GUnix Makefiles")
        self.assert_follows_an_import()

    def test_any_file_name_works_and_is_linked_once(self):
        self.write_project("find_package(Tile REQUIRED)")
        self.write("more/CMakeLists.txt", 'tile_add_kernels(user FILES é.tile ü.tile "a b.tile")')
        for value, name in enumerate(["é", "ü", "a b"]):
            self.write(f"more/{name}.tile", f"kernel k() threads(1) {{ print({value}); }}")
        self.write(
            "main.c",
            '#include "é.h"\n#include "ü.h"\n#include "a b.h"\n'
            "int main(void) { return tile_c3a9__k(0) || tile_c3bc__k(0) || tile_a_b__k(0); }",
        )
        self.cmake("-B", "build", *self.ninja)
        self.cmake("--build", "build")
        self.assertEqual(self.command("build/user", env={}), "0\n1\n2\n")
        self.assertIn("no work to do", self.cmake("--build", "build"))

    def test_mistakes_are_named(self):
        for call, message in [
            ("user k.tile", "takes a target, then FILES"),
            ("user FILES a.tile b.tile NAME c", "NAME is for a single file"),
            ("user FILES a/k-1.tile b/k_1.tile", "so give b/k_1.tile a NAME"),
            ("user FILES math.tile", "math.h would hide <math.h>"),
        ]:
            self.write_project("find_package(Tile REQUIRED)")
            self.write("more/CMakeLists.txt", f"tile_add_kernels({call})")
            output = self.cmake("-B", "build", *self.ninja, status=1)
            self.assertIn(message, " ".join(output.split()))


class Fetched(ProjectTest):
    environment = dict(os.environ)  # With the XDG_CACHE_HOME that ccache has.

    def test_a_git_url_is_enough(self):
        repository = self.folder / "tile.git"
        self.command(ROOT / "tests/tools/publish_tree", repository)
        self.write_project(
            "include(FetchContent)\n"
            f"FetchContent_Declare(Tile GIT_REPOSITORY file://{repository} GIT_TAG main)\n"
            "FetchContent_MakeAvailable(Tile)"
        )
        same = ["BUILD_TYPE", "C_COMPILER", "CXX_COMPILER", "EXE_LINKER_FLAGS", "PREFIX_PATH"]
        options = [f"-DCMAKE_{name}={setting('CMAKE_' + name)}" for name in same]
        options.append(f"-DCMAKE_CXX_COMPILER_LAUNCHER={ROOT}/tests/tools/reuse_ccache;{BUILD}")
        self.cmake("-B", "build", "-GNinja", "-DTILE_WERROR=ON", *options)
        self.assert_follows_an_import()
