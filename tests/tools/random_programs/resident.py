"""Runs tilerun's commands in one process that stays: see resident_tilerun.cpp."""

import functools
import json
import select
import subprocess
from pathlib import Path

from tool_test import BIN

PATIENCE = 120


@functools.cache
def resident(prefix: tuple[str, ...]) -> "subprocess.Popen[str]":
    command = [*prefix, str(BIN / "resident_tilerun")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def tilerun(prefix: tuple[str, ...], folder: Path, arguments: list[str]) -> tuple[int, str]:
    """Gives the exit status and the messages. After a failure the next run gets a new process."""
    process = resident(prefix)
    assert process.stdin and process.stdout
    print(json.dumps([str(folder.resolve()), *arguments]), file=process.stdin, flush=True)
    if not select.select([process.stdout], [], [], PATIENCE)[0]:
        status, message = -1, "it hangs"
    elif answer := process.stdout.readline():
        status, message = json.loads(answer)
    else:
        status, message = process.wait(), "it crashed"
    if status != 0:
        process.kill()
        process.communicate()
        resident.cache_clear()
    return status, message


def finish(prefix: tuple[str, ...]) -> int:
    """Ends the process and gives its exit status, which is where a sanitizer tells of faults."""
    process = resident(prefix)
    resident.cache_clear()
    process.communicate()
    return process.returncode
