"""The REPL in a real terminal: a tmux server of the test's own."""

import shutil
import subprocess
import time
import unittest

from tool_test import BIN, ToolTest

PATIENCE = 60  # Seconds.


@unittest.skipUnless(shutil.which("tmux"), "skipped: no tmux")
class TerminalTest(ToolTest):
    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.folder / "tmux", *arguments]
        return subprocess.check_output(command, encoding="utf-8")

    def setUp(self):
        super().setUp()
        self.tmux("start-server", ";", "set", "-g", "exit-empty", "off")
        self.addCleanup(self.tmux, "kill-server")
        self.sessions = 0

    def start(self, no_color=""):
        self.sessions += 1
        self.pane = f"s{self.sessions}"
        environment = ["env", f"HOME={self.folder}", "LC_ALL=C.UTF-8", f"NO_COLOR={no_color}"]
        shell = [
            "sh",
            "-c",
            'trap : INT; "$0" --device cpu; echo "status $?"; cat',
            BIN / "tilerun",
        ]
        window = ["-s", self.pane, "-x", "400", "-y", "60", "-c", self.folder]
        self.tmux("new-session", "-d", *window, *environment, *shell)
        self.expect(">>>")

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", "-t", self.pane, *options).rstrip()

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), deadline, f"stuck at:\n{self.screen()}")
            time.sleep(0.02)

    def expect(self, *last_lines):
        self.wait_until(lambda: self.screen().endswith("\n".join(last_lines)))

    def keys(self, *keys):
        self.tmux("send-keys", "-t", self.pane, *keys)

    def enter(self, line, *answer, prompt=">>>"):
        # tmux would take a last `;` for the end of its command.
        self.keys(line + " ", "BSpace", "Enter")
        self.expect(line, *answer, prompt)

    def test_editing(self):
        self.start()
        self.keys("2 * 4", "Left", "1", "C-a", "1 + ", "Enter")
        self.expect(">>> 1 + 2 * 14", "29", ">>>")
        self.keys('print("größé', "BSpace", 'e")', "Enter")
        self.expect("größe", ">>>")

    def test_history_outlives_the_session(self):
        self.start()
        self.enter("6 * 7", "42")
        self.keys("Up", " + 1", "Enter")
        self.expect(">>> 6 * 7 + 1", "43", ">>>")
        self.keys("C-d")
        self.expect("status 0")
        self.start()
        self.keys("Up", "Up", "Enter")
        self.expect(">>> 6 * 7", "42", ">>>")

    def test_completion(self):
        self.write("helpers.tile", "const SEVENTEEN = 17;")
        self.start()
        self.keys("thread_cou", "Tab", "(threads(4))", "Enter")
        self.expect(">>> thread_count(threads(4))", "4", ">>>")
        self.keys(":loa", "Tab", " help", "Tab", "Enter")
        self.expect(">>> :load helpers.tile", ">>>")
        self.keys("1-SEV", "Tab", "Enter")
        self.expect(">>> 1-SEVENTEEN", "-16", ">>>")

    def test_several_lines_are_one_entry_of_the_history(self):
        self.start()
        self.enter("for i in 0..2 {", prompt="...")
        self.keys("Tab")
        self.enter("print(i);", prompt="...")
        self.enter("}", "0", "1")
        self.enter("7", "7")
        self.keys("Up", "Up", "Enter")
        self.expect("}", "0", "1", ">>>")

    def test_ctrl_c_stops_an_entry_and_keeps_the_rest(self):
        self.start()
        self.enter(":threads 2")
        self.enter("var n = sum(arange(5)); fn twice(x) { return 2 * x; }")
        for _ in range(2):
            self.keys("n = 0; while true { n += 1; }", "Enter")
            self.expect("n += 1; }")
            self.wait_until(lambda: self.tmux("display", "-pt", self.pane, "#{cursor_x}") == "0\n")
            self.keys("C-c")
            self.expect("stopped: the entry changed nothing", ">>>")
            self.enter("twice(n) + thread_index()", "20", "21")

    def test_ctrl_c_drops_what_is_being_typed(self):
        self.start()
        self.enter("let n = 5;")
        self.enter("print(", prompt="...")
        self.keys("oops")
        self.expect("... oops")
        self.keys("C-c")
        self.expect(">>>")
        self.enter("n", "5")
        self.keys(":quit", "Enter")
        self.expect("status 0")

    def warp_colors(self, entry, **options):
        self.start(**options)
        self.keys(entry, "Enter")
        self.expect("T63:0", ">>>")
        screen = self.screen("-e")
        return ["\x1b[36mT0:0" in screen, "\x1b[33mT32:0" in screen]

    def test_layouts_are_coloured_by_warp(self):
        for entry in [":layout threads(64)", "print(threads(64))"]:
            self.assertEqual(self.warp_colors(entry), [True, True])
            self.assertEqual(self.warp_colors(entry, no_color="1"), [False, False])
