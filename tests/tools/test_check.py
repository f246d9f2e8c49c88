"""`tilerun --check`, under the CPU's own lowering and under a GPU's."""

from tool_test import SOFTMAX, ToolTest

LOWERINGS = [[], ["--arch", "sm_90a"]]


class CheckTest(ToolTest):
    def assert_reports(self, source, values, *fragments):
        self.write("k.tile", source)
        for lowering in LOWERINGS:
            with self.subTest(lowering):
                error = self.tilerun("k.tile", *values, "--check", *lowering, status=1).stderr
                self.assert_has(error, *fragments)

    def assert_clean(self, source, *values):
        self.write("k.tile", source)
        for lowering in LOWERINGS:
            with self.subTest(lowering):
                checked = self.tilerun("k.tile", *values, "--check", *lowering)
                self.assertEqual(checked.stderr, "")
                self.assertEqual(checked.stdout, self.tilerun("k.tile", *values, *lowering).stdout)

    def test_a_read_past_the_end(self):
        source = """kernel k(x: tensor<f32>[N], y: out tensor<f32>[N]) threads(N) {
          let i = tid();
          y[i] = x[i + 1];
        }"""
        self.assert_reports(
            source,
            ["x=ones(500)"],
            "k.tile:3:18: error",
            "out of range",
            "y[i] = x[i + 1];",
            "in thread 499",
        )
        self.assertEqual(self.tilerun("k.tile", "x=[1, 2]").stdout, "y: f32[2] = [2 0]\n")

    def test_a_write_before_the_start_names_block_and_thread(self):
        source = """kernel k(y: out tensor<i32>[4, 64]) blocks(4) threads(64) {
          let (b, t) = tid();
          y[b, where(b == 2 && t == 37, -1, t)] = 1;
        }"""
        self.assert_reports(source, [], "k.tile:3:11: error", "-1", "in block 2, thread 37")

    def test_an_array_in_an_adjoint_written_by_hand(self):
        source = """kernel k(x: tensor<f32>[N], y: out tensor<f32>[N]) threads(N) grad back {
          y[tid()] = x[tid()];
        }
        kernel back(x: tensor<f32>[N], y: tensor<f32>[N], d_x: out tensor<f32>[N],
                    d_y: tensor<f32>[N]) threads(N) {
          d_x[tid()] = d_y[tid()] + [0.0, 0.0][tid()];
        }"""
        self.assert_reports(source, ["x=ones(3)", "--grad"], "k.tile:6:", "out of range")

    def test_a_shared_tensor_has_a_range_too(self):
        source = """kernel k() blocks(1) threads(32) {
          let s = shared(i32, [31]);
          s[thread_index()] = 1;
          print(s[0]);
        }"""
        self.assert_reports(source, [], "k.tile:3:11: error", "in block 0, thread 31")

    def test_tiles_and_arrays_have_ranges_too(self):
        for statement, operand in [
            ("print(a[i]);", "an `array<i32>[3]`"),
            ("a[i] = 7; print(a);", "an `array<i32>[3]`"),
            ("print(indices([2, 3], 1)[1, i]);", "a `tile<i32>[2, 3]`"),
            ("print(map(|v| a[v * i], arange(2)));", "an `array<i32>[3]`"),
        ]:
            source = f"kernel k(i: i32) blocks(1) {{ var a = [4, 5, 6];\n{statement} }}"
            self.assert_clean(source, "i=2")
            for index in ["i=3", "i=-1"]:
                self.assert_reports(source, [index], "k.tile:2:", f"out of range for {operand}")

    def test_a_guarded_index_and_a_part_are_not_reported(self):
        source = """kernel k(i: i32) blocks(1) { let a = [4, 5, 6];
          print(i < 3 && a[i] > 0, a[i +: 2], arange(3)[i +: 2]); }"""
        self.assert_clean(source, "i=3")

    def test_a_window_may_hang_over_the_edge(self):
        source = """kernel k(x: tensor<f32>[N], y: out tensor<f32>[N]) blocks(cdiv(N, 64)) {
          let first = tid() * 64;
          store(y[first +: 64], load(x[first - 1 +: 64]));
        }"""
        self.assert_clean(source, "x=arange(100)")

    def test_two_blocks_write_one_element(self):
        source = """kernel k(y: out tensor<i32>[4]) blocks(2) threads(1) {
          y[3] = tid();
        }"""
        self.assert_reports(
            source,
            [],
            "k.tile:2:11: error: race: block 1, thread 0 writes `y[3]`",
            "k.tile:2:11: note: block 0, thread 0 writes it",
        )

    def test_a_read_races_with_a_write_on_another_line(self):
        source = """kernel k(x: mut tensor<i32>[N]) threads(N) {
          let i = tid();
          let next = x[(i + 1) % N];
          x[i] = next;
        }"""
        self.assert_reports(source, ["x=arange(8)"], "race: thread", "k.tile:3:", "k.tile:4:")

    def test_threads_race_on_shared_memory(self):
        source = """kernel k() blocks(1) threads(64) {
          let s = shared(i32, [32]);
          s[thread_index() % 32] = thread_index();
          print(s[0]);
        }"""
        self.assert_reports(
            source, [], "k.tile:3:11: error: race: block 0, thread", "shared memory"
        )

    def test_ordered_statements_and_atomics_do_not_race(self):
        source = """kernel k(total: mut tensor<i32>[1]) blocks(3) threads(64) {
          let s = shared(i32, [64]);
          s[thread_index()] = thread_index();
          atomic_add(total[0], s[63 - thread_index()]);
        }"""
        self.assert_clean(source, "total=[0]")
        self.assert_clean(SOFTMAX, "x=randn(3, 3000)")

    def test_a_wait_that_never_ends(self):
        source = """kernel k(flag: mut tensor<i32>[1]) blocks(2) threads(1) {
          if tid() == 1 {
            while atomic_load(flag[0], order = acquire) == 0 {}
          }
        }"""
        self.assert_reports(source, ["flag=[0]"], "k.tile:3:19: error: deadlock: block 1, thread 0")

    def test_a_block_that_waits_with_all_its_threads(self):
        source = """kernel k(flag: mut tensor<i32>[1]) blocks(1) threads(32) {
          while atomic_load(flag[0]) == 0 {}
        }"""
        self.assert_reports(source, ["flag=[0]"], "k.tile:2:17: error: deadlock")

    def test_a_long_loop_of_reads_is_no_deadlock(self):
        source = """kernel k(flag: mut tensor<i32>[1]) blocks(1) threads(1) {
          var total = 0;
          while total < 50000 { total += atomic_load(flag[0]); }
          for _ in 0..50000 { total += atomic_load(flag[0]); }
          print(total);
        }"""
        self.assert_clean(source, "flag=[1]")

    def test_statements_are_checked_too(self):
        statements = "let s = shared(i32, [4]); s[thread_index()] = 1;"
        error = self.tilerun("-e", statements, "--threads", "5", "--check", status=1).stderr
        self.assert_has(error, "<statements>:1:27: error", statements, "thread 4")
