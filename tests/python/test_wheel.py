"""Builds the wheel from a git URL, with this build's toolchain, and uses it somewhere else."""

import os
import re
import sys
import zipfile

from package_test import BIN, ROOT, PackageTest

BUILD = BIN.parent
COPIED = r"^(CMAKE_(?:PREFIX_PATH|C_COMPILER|CXX_COMPILER|\w+_LINKER_FLAGS|BUILD_TYPE)):\w+=(.*)"
SETTINGS = dict(re.findall(COPIED, (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
# A test's own XDG_CACHE_HOME would hide ccache's folder.
BUILDER = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
NOTICES = {
    *("antlr-cpp-runtime", "boost-cpp", "cuda-nvvm-tools", "dlpack", "fmt", "gcc", "jaxlib"),
    *("llvmdev", "nanobind", "nlohmann_json", "robin_map", "zlib", "zstd-static"),
}
USER = """
import numpy, tilec
k = tilec.load(tilec.EXAMPLES / "softmax.tile")
print(tilec.__version__, k.softmax(numpy.zeros((1, 4), "f4")))
"""


class Wheel(PackageTest):
    def publish(self):
        self.command(ROOT / "tests/tools/publish_tree", self.folder / "tile.git")
        return f"git+file://{self.folder}/tile.git"

    def build(self):
        cache = dict(SETTINGS)
        build_type = cache.pop("CMAKE_BUILD_TYPE")
        cache["CMAKE_CXX_COMPILER_LAUNCHER"] = f"{ROOT}/tests/tools/reuse_ccache;{BUILD}"
        settings = [f"-Ccmake.define.{name}={value}" for name, value in cache.items()]
        settings += [f"-Ccmake.build-type={build_type}", "--no-build-isolation", "--no-cache-dir"]
        self.python("-m", "pip", "wheel", "--no-deps", *settings, self.publish(), env=BUILDER)
        (wheel,) = self.folder.glob("*.whl")
        return wheel

    def test_the_package_and_the_tools_run_from_it(self):
        os.environ.pop("PYTHONPATH", None)
        wheel = self.build()
        self.assertRegex(wheel.name, r"^tilec-[\d.]+-cp312-abi3-linux_")
        self.assertLess(wheel.stat().st_size, 40e6)
        verdict = " ".join(self.python("-m", "auditwheel", "show", wheel).split())
        (floor,) = re.findall(r'following platform tag: "manylinux_2_(\d+)_x86_64"', verdict)
        self.assertLessEqual(int(floor), 28)
        with zipfile.ZipFile(wheel) as archive:
            names = {name.removeprefix("tilec/") for name in archive.namelist()}
            self.assertLessEqual({"py.typed", "_native.pyi", "stdlib/modules/fft.tile"}, names)
            noticed = {name.split("/")[1] for name in names if name.startswith("licences/")}
            self.assertEqual(noticed, NOTICES)
            large = [item.filename for item in archive.infolist() if item.file_size > 1e6]
            self.assertEqual(large, ["tilec/_native.abi3.so"])
            contents = b"".join(map(archive.read, archive.namelist()))
        folders = ROOT, sys.prefix, SETTINGS["CMAKE_PREFIX_PATH"]
        self.assertEqual([f for f in folders if os.fsencode(f"{f}/") in contents], [])

        programs = self.folder / "env/bin"
        self.python("-m", "venv", "--system-site-packages", "--without-pip", programs.parent)
        self.python("-m", "pip", "--python", programs / "python", "install", "--no-index", wheel)
        self.write("softmax.tile", (ROOT / "examples/softmax.tile").read_text())
        bare = {"env": {"PATH": str(programs)}}
        version = wheel.name.split("-")[1]
        result = "[[0.25 0.25 0.25 0.25]]"
        self.assertEqual(self.command("python", "-c", USER, **bare), f"{version} {result}\n")
        self.assertIn(result, self.command("tilerun", "softmax.tile", "x=zeros(1, 4)", **bare))
        self.assertEqual(self.command("tilerun", input="let a = 6;\na * 7\n", **bare), "42\n")
        self.command("tilec", "softmax.tile", "-DT=f32", "-DN=4", **bare)
        self.assertIn(".entry tile_softmax", (self.folder / "softmax.ptx").read_text())
