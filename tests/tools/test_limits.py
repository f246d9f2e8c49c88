"""The limits that lie behind the front end, whose own are in errors/ and diagnostics_test.cpp."""

import subprocess

from tool_test import ToolTest


def on_a_tile(elements, body, clauses=""):
    return f"""kernel k(x: mut tensor<f32>[N]) blocks(1) {clauses} {{
      var t = load(x[0 +: {elements}], fill = 0);
      {body}
      store(x[0 +: {elements}], t);
    }}"""


class Limits(ToolTest):
    def compile(self, source, status):
        return self.tilec(self.write("k.tile", source), "--emit", "none", status=status).stderr

    def test_a_tile_that_is_held_whole(self):
        error = self.compile(on_a_tile(131073, "t = flip(t, 0);"), 1)
        self.assert_has(error, "k.tile:2:", "holds at most 131072")

    def test_the_items_of_a_thread(self):
        self.compile(on_a_tile(1024, "t = flip(t, 0);", "threads(1)"), 0)
        error = self.compile(on_a_tile(1025, "t = flip(t, 0);", "threads(1)"), 1)
        self.assertIn("holds at most 1024", error)

    def test_a_tile_that_is_taken_in_parts(self):
        self.compile(on_a_tile(4194304, "t += 1;"), 0)
        self.assertIn("at most 4194304", self.compile(on_a_tile(4194305, "t += 1;"), 1))

    def test_the_operations_of_a_thread(self):
        for step in ["t *= t;", "t = map(|v| v * v, t);"]:
            body = f"t = flip(t, 0); const for _ in 0..1000 {{ {step} }}"
            error = self.compile(on_a_tile(1024, body, "threads(1)"), 1)
            self.assert_has(error, "k.tile:3:", "more than 1000000 operations")

    def test_a_long_chain_on_a_large_tile_does_not_overflow_the_stack(self):
        error = self.compile(on_a_tile(1 << 20, "const for _ in 0..30000 { t *= t; }"), 1)
        self.assertIn("holds at most 131072", error)

    def test_a_chain_of_reductions_is_not_repeated_for_each(self):
        source = on_a_tile(256, "const for _ in 0..150 { t += 1 + 0 * max(t); }")
        output = self.tilerun(self.write("k.tile", source), "x=zeros(2)").stdout
        self.assertEqual(output, "x: f32[2] = [150 150]\n")

    def test_a_chain_of_reductions_on_a_run_time_row(self):
        source = """kernel k(x: tensor<f32>[N], y: out tensor<f32>[N]) blocks(1) {
          var t = load(x);
          const for _ in 0..5000 { t += max(t); }
          store(y, t);
        }"""
        self.assertIn("at most 250000 operations", self.compile(source, 1))

    def test_sizes_that_structs_hand_on(self):
        def with_defaults(count, step):
            defaults = "".join(f", N{i + 1} = {step.replace('@', f'N{i}')}" for i in range(count))
            return f"""struct S<N0{defaults}> {{ x: tensor<f32>[N{count}] }}
                kernel k(s: S<M>, x: tensor<f32>[M]) threads(1) {{}}"""

        self.compile(with_defaults(4, "@ + @"), 0)
        nest = "".join(f"struct S{i + 1}<N> {{ s: S{i}<{'N + ' * 20}N> }}\n" for i in range(7))
        nest += "struct S0<N> { x: tensor<f32>[N] }\nkernel k(s: S7<M>) threads(1) {}"
        for source in nest, with_defaults(40, "@ + @"), with_defaults(30, "@" + " + 0" * 900):
            self.assertIn("more than 250000 terms", self.compile(source, 1))

    def test_the_fields_of_a_kernels_structs(self):
        half = "struct Half {" + "".join(f"a{i}: f32, " for i in range(128)) + "}\n"
        kernel = "struct One { a: f32 }\nkernel k(a: Half, b: Half, c: %s) threads(1) {}"
        self.compile(half + kernel % "f32", 0)
        self.assertIn("256 fields in all", self.compile(half + kernel % "One", 1))

    def test_nested_launches_with_auto_sizes(self):
        source = "kernel p0() threads(1) {}\n"
        source += "".join(
            f"pipeline p{i + 1}<B = auto>() {{ launch p{i}(); }}\n" for i in range(15)
        )
        options = self.write("k.tile", source), "--emit", "none", "-k"
        self.tilec(*options, "p3")
        self.assertIn("nested more than 3 deep", self.tilec(*options, "p15", status=1).stderr)

    def test_a_long_asm_text_that_is_called_often(self):
        text = "mov.f32 $0," + " " * 100000 + "$1;"
        function = f'fn f(a: f32) -> f32 asm(sm_80, "{text}") {{ return a; }}\n'
        calls = "const for _ in 0..%d { t = map(f, t); }"
        self.compile(function + on_a_tile(32, calls % 2), 0)
        self.assertIn("5000000 steps", self.compile(function + on_a_tile(32, calls % 1000), 1))

    def test_leading_axes(self):
        source = "kernel k(x: mut tensor<f32>[...M]) threads(M) { x[tid()] = 1; }"
        for rank, status, text in (64, 0, "[1]"), (65, 1, "at most 64 axes"), (50000, 1, "50000"):
            x = f"x=zeros({','.join('1' * rank)})"
            result = self.tilerun(self.write("k.tile", source), x, status=status)
            self.assertIn(text, result.stdout + result.stderr)

    def test_formatting_many_comments(self):
        self.tilec(self.write("k.tile", "//\n" * 400000 + "fn f() {}\n"), "--format", "--check")
        source = "fn f() " + "{\n" * 90 + "//\n" * 30000 + "}\n" * 90
        error = self.tilec(self.write("k.tile", source), "--format", status=1).stderr
        self.assertIn("a source may have at most 4194304", error)
        self.assertEqual(self.read("k.tile"), source.encode())

    def test_comments_and_strings_that_are_never_closed(self):
        for start, text in ("/* ", "never closed"), ('"\\', "k.tile:1:1:"):
            self.assertIn(text, self.compile(start * 200000, 1))
            self.assertIn(text, self.tilec("k.tile", "--format", status=1).stderr)

    def unrolled(self, body, *options):
        source = f"""kernel k(x: tensor<f32>[N], j: i32, y: out tensor<f32>[N]) threads(N) {{
          var s = x[tid()];
          {body}
          y[tid()] = s;
        }}"""
        return self.tilerun(self.write("k.tile", source), "x=[1, 2]", "j=4000", *options).stdout

    def test_long_unrolled_programs(self):
        array = "var a = [f32(0); 4096]; for i in 0..N { a[j + i] = s + f32(i); } s = a[j + 1];"
        self.assertEqual(self.unrolled(array), "y: f32[2] = [2 3]\n")
        chain = "const for i in 0..10000 { s = s * 0.5 + f32(i); }"
        self.assertEqual(self.unrolled(chain), "y: f32[2] = [19996 19996]\n")
        terms = "const for i in 0..4000 { s += x[i] * detach(x[0]); }"
        self.assertEqual(self.unrolled(terms, "--grad"), "d_x: f32[2] = [3 3]\n")

    def printing(self, what, times, status):
        source = self.write("k.tile", f"kernel k() threads({times}) {{ print({what}); }}")
        return self.tilerun(source, status=status, stdout=subprocess.DEVNULL).stderr

    def test_printed_values(self):
        self.printing("[true; 16]", 65536, 0)
        self.assertIn("room for 1048576", self.printing("[true; 16]", 65537, 1))

    def test_printed_text(self):
        line = '"' + "a" * 1023 + '"'
        self.printing(line, 65536, 0)
        self.assertIn("may print 64 MB", self.printing(line, 1000000, 1))
