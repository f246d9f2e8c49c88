"""Installs conda-forge's micromamba in the folder that is given. `./dev` runs it on Python 3.8+.

The conda project's py-rattler does the work, and pip fetches that into a temporary folder.
"""

import asyncio
import importlib.util
import subprocess
import sys
import tempfile
import venv


def fetch_rattler(folder: str) -> None:
    python = sys.executable
    if importlib.util.find_spec("pip") is None:
        venv.create(f"{folder}/venv", with_pip=True)
        python = f"{folder}/venv/bin/python"
    options = ["--quiet", "--no-user", "--only-binary", ":all:", "--target", folder]
    pip = [python, "-m", "pip", "--disable-pip-version-check"]
    subprocess.run([*pip, "install", *options, "py-rattler>=0.25"], check=True)
    sys.path.insert(0, folder)


async def install(prefix: str) -> None:
    import rattler

    host = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], ["micromamba>=2"], virtual_packages=host)
    await rattler.install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            fetch_rattler(scratch)
        except (subprocess.CalledProcessError, ImportError):
            sys.exit("dev: this needs Python 3.8 or later with pip or venv, or else a conda client")
        asyncio.run(install(sys.argv[1]))
