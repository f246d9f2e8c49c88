"""`tilerun -e`, and the REPL through a pipe."""

import textwrap
from xml.etree import ElementTree

from tool_test import SAXPY, ToolTest, has_gpu


def tile(values, shape):
    return f"{values} = tile(shape=({shape}), storage=register)"


class StatementsTest(ToolTest):
    def test_prints_a_last_expression(self):
        for statements, expected in [
            ("1 + 2", "3\n"),
            ("let t = arange(3); t * t", tile("[0 1 4]", 3) + "\n"),
            ("fn twice(x) { return 2 * x; } twice(1.5)", "3\n"),
            ("print(1); print(2)", "1\n2\n"),
            ("let x = 1;", ""),
            ("", ""),
        ]:
            self.assertEqual(self.tilerun("-e", statements).stdout, expected)

    def test_threads(self):
        self.assertEqual(self.tilerun("-e", "thread_index()", "--threads", "3").stdout, "0\n1\n2\n")

    def test_mistakes(self):
        error = self.tilerun("-e", "1 + oops", status=1).stderr
        self.assert_has(error, "<statements>:1:5: error", "1 + oops")
        result = self.tilerun("-e", 'print(1); assert(sum(arange(3)) == 0, "no");', status=1)
        self.assertEqual(result.stdout, "1\n")
        self.assert_has(result.stderr, "<statements>:1:11: error", "no")


class PipeTest(ToolTest):
    def repl(self, script, *options, **more):
        return self.tilerun(*options, input=textwrap.dedent(script), **more)

    def assert_prints(self, script, *lines, status=0):
        """On each lowering. Gives the last one's messages."""
        runs = [("cpu", []), ("cpu", ["--arch", "sm_80"])]
        for device, arch in runs + ([("cuda", [])] if has_gpu() else []):
            result = self.repl(script, *arch, device=device, status=status)
            self.assertEqual(result.stdout.splitlines(), list(lines), result.stderr)
        return result.stderr

    def test_names_persist_and_effects_are_not_repeated(self):
        script = """
            let t = arange(4); print("made");
            var total = sum(t);
            total += 10;
            total
            let t = f32(t) / 2;
            t
        """
        self.assert_prints(script, "made", "16", tile("[0 0.5 1 1.5]", 4))

    def test_every_kind_of_value_persists(self):
        script = """
            let n = sum(arange(3));
            let (pair, flags, half) = ([n, n + 1], arange(2) > 0, bf16(arange(2)));
            let m = reshape(i64(arange(6)) << 40, [2, 3]);
            const L = blocked(2, 2);
            let T = f64;
            let shifted = |x| x + n;
            let n = 0;
            print(pair, flags, half);
            m[1, 2]
            print(shifted(1), T(n), thread_count(L));
        """
        printed = f"[3 4] {tile('[false true]', 2)} {tile('[0 1]', 2)}"
        self.assert_prints(script, printed, str(5 << 40), "4 0 2")

    def test_layouts_and_varying_values_persist(self):
        script = """
            let t = exchange(arange(4), striped(2, 2));
            let mine = local(t);
            let other = exchange(arange(3), blocked(3, 1));
            mine
            assemble(mine, blocked(2, 2))
            local(t)
            local(other)
        """
        mine = ["[0 2]", "[1 3]"]
        self.assert_prints(script, *mine, tile("[0 2 1 3]", 4), *mine, "[0]", "[1]", "[2]")

    def test_shared_tensors_and_windows_persist(self):
        script = """
            let s = shared(i32, [4]);
            var w = s[0 +: 2];
            atomic_add(s[1], 5);
            w = move(w, [2]);
            store(w, arange(2) + s[1]);
            s
        """
        self.assert_prints(script, "[0 5 5 6] = tile(shape=(4), storage=shared)")

    def test_a_long_chain_of_entries(self):
        script = "var t = arange(2);\n" + "t += 1;\n" * 30 + "t\n:explain t + 1\n"
        lines = self.repl(script).stdout.splitlines()
        self.assertEqual(lines[0], tile("[30 31]", 2))
        self.assertNotIn("t += 1", "\n".join(lines))

    def test_an_error_loses_nothing_and_changes_nothing(self):
        script = """
            var x = sum(arange(3)); let s = shared(i32, [1]);
            x = 50; let y = oops;
            x = 60; s[0] = 1; let z = 1; assert(s[0] == 0, "it is not zero");
            x = = 70;
            print(x, s[0]);
            z
        """
        errors = self.assert_prints(script, "3 0", status=1)
        self.assert_has(errors, "`oops`", "it is not zero", "x = 60; s[0] = 1;", "`z`")
        self.assertEqual(errors.count("error:"), 4)

    def test_values_of_other_thread_counts_are_refused(self):
        script = """
            let a = local(exchange(arange(2), blocked(2, 1)));
            :threads 3
            a
        """
        self.assertIn("held by 2 threads", self.repl(script, status=1).stderr)

    def test_a_value_is_still_varying_in_later_entries(self):
        result = self.repl("let i = thread_index();\narange(4) + i", "--threads", "2", status=1)
        self.assertRegex(result.stderr, "<entry 2>:1:.* error: .*(varying|varies)")

    def test_functions_overload_and_can_be_replaced(self):
        script = """
            fn f(x: i32) { return 1; }
            fn f(x: bool) { return 2; }
            print(f(0), f(true));
            fn f(x: i32) { return 3; }
            print(f(0), f(true));
        """
        self.assert_prints(script, "1 2", "3 2")

    def test_functions_overload_on_constraints(self):
        script = """
            fn f<T: float>(x: T) { return 1; }
            fn f<T: integer>(x: T) { return 2; }
            print(f(0.5), f(1));
            fn f<T: float>(x: T) { return 3; }
            print(f(0.5), f(1));
        """
        self.assert_prints(script, "1 2", "3 2")

    def test_a_later_entry_gets_the_exact_value_of_literals(self):
        script = """
            let chosen = where(sum(arange(4)) > 0, 0.1, 0.2);
            let scale = |x| x * chosen;
            let chosen = 0;
            scale(f64(1)) == 0.1
        """
        self.assert_prints(script, "true")

    def test_entries_of_several_lines(self):
        script = """
            fn f(x)
            {
              // an open ( in a comment

              return x +
                1;
            }
            /* a comment
               of two lines */
            print("a ( in a string");
            1 +
            f(
              2)
        """
        self.assert_prints(script, "a ( in a string", "4")

    def test_an_unfinished_entry_at_the_end_is_an_error(self):
        self.assertIn("error", self.repl("print(1", status=1).stderr)

    def test_bom_and_crlf(self):
        result = self.repl("\ufeff:threads 2\r\nlet a = [1,\r\n 2];\r\na\r\n:quit\r\n3\r\n")
        self.assertEqual(result.stdout, "[1 2]\n")

    def test_type_runs_nothing(self):
        script = """
            let t = zeros(f16, [2, 3]);
            :type t
            :type print("no"); sum(t)
        """
        self.assert_prints(script, "tile<f16>[2, 3]", "f32")

    def test_layout(self):
        picture = ["items(2) * threads(2)", "T0:0 T1:0 T0:1 T1:1"]
        script = """
            :layout striped(2, 2)
            let t = exchange(arange(4), striped(2, 2));
            :layout t
            striped(2, 2)
        """
        self.assert_prints(script, *picture, *picture, picture[1])

    def test_layout_as_svg(self):
        self.repl(':layout threads(2, 2) a.svg\n:layout threads(2, 2) "b c.svg"')
        labels = ElementTree.fromstring(self.read("a.svg")).iterfind("{*}text")
        self.assertEqual([label.text for label in labels], ["T0:0", "T1:0", "T2:0", "T3:0"])
        self.assertEqual(self.read("b c.svg"), self.read("a.svg"))

    def test_explain_and_ptx_of_a_given_entry_or_the_last(self):
        start = "let t = exchange(arange(64), blocked(32, 2));\n"
        for ending in [
            ":{} exchange(t, striped(32, 2))",
            "let u = exchange(t, striped(32, 2));\n:{}",
        ]:
            self.assertIn("shuffle", self.repl(start + ending.format("explain")).stdout)
            ptx = self.repl(start + ending.format("ptx"), "--arch", "sm_90a").stdout
            self.assert_has(ptx, ".target sm_90a", "shfl.sync")

    def test_load_and_load_again(self):
        self.write("lib/base.tile", "const BASE = 10;")
        self.write("lib/f.tile", 'import "base.tile";\nfn f(x) { return BASE + x; }\n' + SAXPY)
        self.write("lib/g.tile", "fn f(x) { return -x; }")
        self.assert_prints(":load lib/f.tile\nf(1)\n:load lib/g.tile\nf(1)", "11", "-1")

    def test_import(self):
        self.write("lib/base.tile", "const BASE = 10;")
        self.assertEqual(self.repl('import "base.tile";\nBASE', "-I", "lib").stdout, "10\n")

    def test_threads_and_device(self):
        script = """
            :threads
            :threads 2
            let mine = thread_index() * 10;
            mine + block_threads()
            :threads
            :device cpu
        """
        lines = self.repl(script).stdout.splitlines()
        self.assertEqual(lines[:4], ["auto", "2", "12", "2"])
        self.assertRegex(lines[4], "^running on the CPU")

    def test_the_device_is_opened_first(self):
        self.assertRegex(self.repl("", device="auto").stderr, "^note: running on the ")
        self.assertEqual(self.repl("1\n2", device="cuda:99", status=1).stderr.count("error"), 1)

    def test_a_last_binding_needs_no_semicolon(self):
        script = """
            let a = 1
            var b = 2; const C = 3  // Not here;
            let f = |x| { return x + a; }
            import linalg
            fn g() { let d = 4; return d; } let e = g()
            const for i in 0..1 { b += 1; } b
            f(b) + C + dot([e], [10])
        """
        self.assertEqual(self.repl(script).stdout, "3\n47\n")

    def test_exit(self):
        for word in ["exit", "quit", "exit()", " exit; ", ":exit"]:
            self.assertEqual(self.repl(f"1\n{word}\n2").stdout, "1\n")
        self.assertEqual(self.repl("let (exit, exits) = (5, 6)\nexit\nexits").stdout, "5\n6\n")

    def test_run_launches_kernels(self):
        self.write("my saxpy.tile", SAXPY)
        script = """
            :load my saxpy.tile
            :run a=2 x=[1, 2] 'y=ones(2)'
            kernel fill<V>(y: out tensor<i32>[2]) threads(2) { y[tid()] = V; }
            :run fill -D V=7
            kernel fill<V>(y: out tensor<i32>[2]) threads(2) { y[tid()] = -V; }
            :run V=7
            :run saxpy a=1 x=[1] y=[1] -o y=y.npy
            :run saxpy a=1 x=y.npy y=[1]
            :run saxpi
            :run saxpy a=1
            :run saxpy 'a=1
            launch saxpy(1, 2, 3);
        """
        result = self.repl(script, status=1)
        expected = ["f32[2] = [3 5]", "i32[2] = [7 7]", "i32[2] = [-7 -7]", "f32[1] = [3]"]
        self.assertEqual(result.stdout.splitlines(), [f"y: {line}" for line in expected])
        self.assert_has(result.stderr, "no kernel `saxpi`", "`fill` and `saxpy`", "x=VALUE")
        self.assert_has(result.stderr, "is not closed", "`:run KERNEL NAME=VALUE...`")

    def test_help_lists_the_commands(self):
        commands = ":help :type :layout :explain :ptx :load :run :threads :device :quit"
        self.assert_has(self.repl(":help").stdout, *commands.split())

    def test_mistaken_commands(self):
        for command, message in [
            (":tipe 1", "there is no command `:tipe`"),
            (":type", "give an expression"),
            (":layout 1.5", "has no layout"),
            (":layout arange(4)", "no stated layout"),
            (":layout threads(1024) * items(1024)", "at most 262144 are drawn"),
            (":layout threads(2) nowhere/a.svg", "cannot write nowhere/a.svg"),
            (":ptx", "no entry has run yet"),
            (":load missing.tile", "cannot read missing.tile"),
            (":run", "there is no kernel yet"),
            (":threads 0", "1 to 1024 threads"),
            (":device tpu", "not `tpu`"),
            (":device cuda:99", "error"),
            ("return;", "return"),
            ("thread_index()", "`:threads 32`"),
        ]:
            with self.subTest(command):
                result = self.repl(f"{command}\n1 + 1", status=1)
                self.assertIn(message, result.stderr)
                self.assertEqual(result.stdout, "2\n")
