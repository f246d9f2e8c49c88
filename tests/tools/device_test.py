"""A test that subclasses run on each device."""

import os
from unittest import mock

import numpy as np
from tool_test import ToolTest, has_gpu


class DeviceTest(ToolTest):
    device = "cpu"
    options: tuple[str, ...] = ()

    def setUp(self):
        if self.device == "cuda" and not has_gpu():
            self.skipTest("skipped: no GPU")
        super().setUp()

    def output(self, *arguments):
        return self.tilerun(*arguments, *self.options, device=self.device).stdout

    def results(self, source, outputs, *options, **inputs):
        """Runs the kernel in `source` on arrays, and gives the outputs that are named."""
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
        values = [f"{name}={name}.npy" for name in inputs]
        saves = [f"-o{name}=result_{name}.npy" for name in outputs]
        self.output(self.write("k.tile", source), *values, *options, *saves)
        return [np.load(self.folder / f"result_{name}.npy") for name in outputs]

    def with_ir(self, source, outputs, *options, **inputs):
        """As `results`, after the text of the IR that ran."""
        dump = self.folder / "dump"
        with mock.patch.dict(os.environ, TILE_DUMP=str(dump)):
            results = self.results(source, outputs, *options, **inputs)
        (path,) = dump.glob("*.ir")
        text = path.read_text()
        path.unlink()
        return text, *results
