"""scikit-build-core, with the toolchain that `./dev` installs.

Whoever sets `cmake.define.CMAKE_PREFIX_PATH` supplies the dependencies, and nothing is installed.
"""

import os
import subprocess
import sys
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import build_sdist

__all__ = ["build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]

ROOT = Path(__file__).resolve().parent.parent
Settings = dict[str, str | list[str]]


def use_toolchain() -> Settings:
    # pip's PYTHONPATH would hide conda's own modules from it.
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    command = ["bash", str(ROOT / "dev"), "toolchain", version]
    said = subprocess.check_output(command, env=plain | {"PYTHON": sys.executable}, text=True)
    programs, *options = said.splitlines()
    os.environ["PATH"] = programs + os.pathsep + os.environ["PATH"]
    os.environ.update(CCACHE_BASEDIR=str(ROOT), CCACHE_SLOPPINESS="locale,pch_defines,time_macros")
    defines = (option.removeprefix("-D").partition("=") for option in options)
    settings: Settings = {f"cmake.define.{name}": value for name, _, value in defines}
    if sys.abiflags:  # A free-threaded or debug Python needs its own headers.
        del settings["cmake.define.Python_INCLUDE_DIR"]
    return settings


def with_toolchain(given: Settings | None) -> Settings:
    settings = given or {}
    return settings if "cmake.define.CMAKE_PREFIX_PATH" in settings else use_toolchain() | settings


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings | None = None
) -> str:
    """Even this looks for CMake."""
    settings = with_toolchain(config_settings)
    return build.prepare_metadata_for_build_wheel(metadata_directory, settings)


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    return build.build_wheel(wheel_directory, with_toolchain(config_settings), metadata_directory)
