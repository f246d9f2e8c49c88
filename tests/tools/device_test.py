"""A test that subclasses run on each device."""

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
