"""Other GPUs, old drivers and failures, on the mock in mock_driver/."""

import os
import tempfile
from collections import Counter
from pathlib import Path

from host_test import CC, COMPILE, LINK, HostTest, command
from tool_test import ROOT, SAXPY

MOCK = Path(__file__).with_name("mock_driver")
KERNELS = 'kernel quiet() threads(1) {}\nkernel talk() threads(1) { print("hello"); }'
ROOMY = """kernel roomy() blocks(1) threads(32) {
  let s = shared(f32, [30000]);
  s[thread_index()] = 1;
  print(s[0]);
}"""
FILL = """kernel fill(x: out tensor<f32>[131072]) blocks(1) {
  let t = sqrt(f32(arange(131072)));
  store(x, t / sum(t));
}"""
RESIDENT = "kernel resident() blocks(processors()) threads(32) {}"
SOFTMAX = ROOT / "examples/softmax.tile"
MATMUL = ROOT / "examples/matmul.tile"
LARGE_TILES = "-DT=bf16", "-DBM=128", "-DBN=256", "-DBK=64"
SQUARES = "a=ones(256, 256)", "b=ones(256, 256)"


class DriverTest(HostTest):
    drivers: Path

    @classmethod
    def setUpClass(cls):
        cls.drivers = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        for name, options in ("new", []), ("old", ["-DBEFORE_CUDA_12"]):
            library = cls.drivers / name / "libcuda.so.1"
            library.parent.mkdir()
            shared = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
            command(CC, *shared, *options, MOCK / "driver.c", "-o", library)
        host = cls.drivers / "host"
        command(CC, *COMPILE, "-pthread", MOCK / "host.c", library, *LINK, "-o", host)

    def environment(self, driver="new", **settings):
        mock = {f"MOCK_{name.upper()}": str(value) for name, value in settings.items()}
        return os.environ | mock | {"LD_LIBRARY_PATH": str(self.drivers / driver)}


class Library(DriverTest):
    def host(self, steps, source=KERNELS, arch=(), **settings):
        self.tilec(self.write("k.tile", source), *arch)
        words = self.drivers / "host", "k.ptx", *steps.split(", ")
        return ", ".join(self.command(*words, env=self.environment(**settings)).splitlines())

    def test_a_list_is_one_launch_unless_it_reports(self):
        for steps, launches in ("*quiet 3", 1), ("buffer, *talk 3", 3):
            said = self.host(steps, arch=["--each"])
            self.assertEqual(said, "load sm_80 on 0" + ", launch on 0" * launches)

    def test_each_gpu_gets_its_code_once_and_the_callers_context_stays(self):
        self.assertEqual(
            self.host("quiet 1, current, use 0, quiet 1, quiet 0, current, use 1, quiet 1, unload"),
            "load sm_80 on 1, launch on 1, current -1, launch on 1, load sm_80 on 0, launch on 0, "
            "current 0, launch on 1, unload, unload",
        )

    def test_threads_that_start_at_once_share_one_load(self):
        self.assertEqual(
            Counter(self.host("threads").split(", ")),
            {"load sm_80 on 0": 1, "load sm_80 on 1": 1, "launch on 0": 400, "launch on 1": 400},
        )

    def test_code_that_a_reset_took_is_loaded_again_and_never_unloaded(self):
        for start in "", "use 0, ":
            self.assertEqual(
                self.host(f"{start}quiet 0, reset 0, quiet 0, unload"),
                "load sm_80 on 0, launch on 0, load sm_80 on 0, launch on 0, unload",
            )

    def test_managed_memory_runs_on_the_current_gpu_unless_its_id_names_another(self):
        for steps, gpu in [
            ("managed 0", 0),
            ("use 1, managed 0", 1),
            ("use 0, managed 1", 1),
            ("use 1, stream 8, managed 0", 0),
        ]:
            self.assertEqual(self.host(steps, FILL), f"load sm_80 on {gpu}, launch on {gpu}")

    def grids(self, steps, source, **settings):
        output = self.host(steps, source, ["--arch", "sm_90a"], grids=1, **settings)
        return [line for line in output.split(", ") if not line.startswith(("load", "launch"))]

    def test_a_part_of_a_gpu_gets_a_variant_without_the_cluster(self):
        whole, part = "8 blocks in clusters of 8", "1 blocks in clusters of 1"
        twice = "managed 0, managed 0"
        self.assertEqual(self.grids(twice, FILL, cluster=4), [part, part])
        self.assertEqual(self.grids(twice, FILL, cluster=8), [whole, whole])
        for way in "green", "stream":
            steps = f"use 0, {twice}, {way} 16, {twice}, {way} 32, managed 0"
            self.assertEqual(self.grids(steps, FILL), [whole, whole, part, part, whole])

    def test_processors_are_those_of_the_streams_context(self):
        steps = "resident 0, green 16, resident 0, use 0, resident 0, stream 8, resident 0"
        counts = [int(line.split()[0]) for line in self.grids(steps, RESIDENT)]
        self.assertEqual(counts, [100, 16, 100, 8])

    def test_failures_have_their_status_and_advice(self):
        for failure, wanted in [
            ("cuInit 3", "status 3: .* a forked process cannot"),
            ("cuInit 34", "status 3: .* the toolkit's stub"),
            ("cuDevicePrimaryCtxRetain 2", "status 5: cuDevicePrimaryCtxRetain failed"),
            ("cuModuleLoadDataEx 2", "status 5: the Mock cannot load"),
            ("cuMemAlloc_v2 2", "status 5: the GPU has no room for"),
            ("cuLaunchKernel 2", "status 5: cuLaunchKernel failed"),
            ("cuLaunchKernel 912", "status 3: .* no room for the kernel's cluster"),
            ("cuStreamSynchronize 700", r"status 3: .*error 700\); a kernel has faulted"),
        ]:
            self.assertRegex(self.host("talk 0, current", fail=failure), wanted + ".*, current -1$")
        self.assertEqual(self.host("quiet 2"), "status 3: there is no GPU 2: the driver has 2")

    def test_an_old_driver_is_named(self):
        self.assertRegex(self.host("quiet 0", driver="old"), "^status 3: .* CUDA 12.0 or later$")
        self.assertIn("launch on 0", self.host("quiet 0", cuda=12000))
        output = self.host("quiet 0", arch=["--arch", "sm_89"], cuda=12020)
        self.assertRegex(output, "^status 3: .*update the driver, or compile for an earlier --arch")

    def test_code_for_another_gpu_is_named(self):
        for arch, gpu in ("sm_90a", 100), ("sm_90a", 89), ("sm_80", 75), ("sm_120", 103):
            output = self.host("quiet 0", arch=["--arch", arch], gpu=gpu)
            self.assertIn(f"status 3: the Mock (sm_{gpu}) cannot run code for {arch}:", output)
        output = self.host("roomy 0", ROOMY, ["--arch", "sm_80"], gpu=89)
        self.assertRegex(output, "status 3: .* 120000 bytes of shared memory, more than this GPU")

    def test_a_report_leaves_a_capture_whole(self):
        self.assertRegex(
            self.host("capture, talk 0, buffer, talk 0, read"),
            "status 1: .* needs the option `report`, launch on 0, status 1: .* being captured$",
        )


class Tools(DriverTest):
    def run_on_mock(self, *arguments, device="cuda", status=0, **settings):
        environment = self.environment(**settings)
        return self.tilerun(*arguments, device=device, status=status, env=environment)

    def saxpy(self, **options):
        return self.run_on_mock(self.write("k.tile", SAXPY), "a=1", "x=[1]", "y=[1]", **options)

    def test_the_drivers_error_in_an_asm_clause_names_the_clause(self):
        source = """fn f(x: f32) -> f32 asm(sm_80, "tanh.exact.f32 $0, $1;") { return x; }
            kernel k(x: f32) threads(1) { print(f(x)); }"""
        errors = self.run_on_mock(self.write("k.tile", source), "x=1", status=1).stderr
        self.assertIn("k.tile:1:21: in this `asm`: Unknown modifier '.exact'", errors)

    def test_each_gpu_gets_the_best_code_that_its_driver_reads(self):
        for gpu, cuda, wanted in [
            *[(75, 12000, 75), (87, 12000, 86), (103, 13000, 100), (110, 13000, 100)],
            *[(121, 13000, 120), (140, 14000, 120)],
            *[(89, 12040, 89), (89, 12030, 86), (90, 12010, 90), (90, 12000, 86)],
        ]:
            output = self.saxpy(device="cuda:1", gpu=gpu, cuda=cuda).stdout
            self.assertIn(f"load sm_{wanted} on 1\nlaunch on 1\n", output)

    def test_hopper_on_an_older_driver_loses_only_its_pairs(self):
        for cuda, paired in (12070, True), (12060, False), (12010, False), (13000, True):
            output = self.run_on_mock(MATMUL, *LARGE_TILES, *SQUARES, gpu=90, cuda=cuda).stdout
            self.assert_has(output, "load sm_90 on 0", "map of 256 x 256")
            self.assertEqual("multicast" in output, paired)

    def cluster(self, *arguments, limit):
        return int(
            self.run_on_mock(*arguments, cluster=limit, grids=1)
            .stdout.split("clusters of")[1]
            .split()[0]
        )

    def test_ptx_of_the_second_release_takes_the_cluster_that_fits(self):
        peak = ROOT / "tests/data/module_v2/hopper.ptx", "-kpeak", "x=ones(65536)"
        self.assertEqual([self.cluster(*peak, limit=limit) for limit in (16, 1)], [8, 1])

    def test_a_long_row_takes_the_cluster_that_fits_whatever_is_cached(self):
        row = "x=ones(1, 151936)"
        for limit, wanted in (16, 16), (14, 8), (4, 1), (16, 16):
            self.assertEqual(self.cluster(SOFTMAX, row, limit=limit), wanted)
        self.tilec(SOFTMAX, "-DT=f32", "-DN=151936", "--arch", "sm_90a", "-o", "k.ptx")
        self.assertEqual([self.cluster("k.ptx", row, limit=limit) for limit in (16, 14)], [16, 1])

    def test_products_are_paired_only_where_pairs_fit(self):
        self.tilec(MATMUL, *LARGE_TILES, "--arch", "sm_90a", "-o", "k.ptx")
        for program in [MATMUL, *LARGE_TILES], ["k.ptx"]:
            for limit in 1, 2:
                self.assertEqual(self.cluster(*program, *SQUARES, limit=limit), limit)

    def test_failures_are_the_users_to_mend(self):
        self.assertIn("(sm_70) is too old", self.saxpy(gpu=70, status=1).stderr)
        self.assertIn("no room for 4 more", self.saxpy(fail="cuMemAlloc_v2 2", status=1).stderr)
        self.assertIn("has faulted", self.saxpy(fail="cuLaunchKernel 700", status=1).stderr)
        self.assertIn("the CPU", self.saxpy(device="auto", fail="cuInit 100").stderr)

    def test_code_for_the_default_architecture_fits_every_later_gpu(self):
        self.tilec(MATMUL, "-DT=bf16", "-o", "k.ptx")
        for gpu in 80, 86, 89, 90, 100, 120:
            self.assertIn("launch on 0", self.run_on_mock("k.ptx", *SQUARES, gpu=gpu).stdout)
        error = self.tilec(self.write("k.tile", ROOMY), status=1).stderr
        self.assertIn("some of the GPUs that code without --arch is for has 101376", error)

    def test_ptx_of_the_first_release_launches(self):
        frozen = ROOT / "tests/data/module_v1/hopper.ptx"
        output = self.run_on_mock(frozen, "a=ones(70, 16)", "b=ones(16, 16)").stdout
        self.assertIn("map of 70 x 16\nmap of 16 x 16\nmap of 70 x 16\nlaunch on 0", output)

    def test_tensor_maps_keep_the_drivers_rules(self):
        for rows, depth in (1, 64), (300, 8), (5, 0):
            shapes = f"a=ones({rows}, {depth})", f"b=ones({depth}, 256)"
            output = self.run_on_mock(MATMUL, *LARGE_TILES, *shapes).stdout
            self.assert_has(output, f"map of {rows} x 256", "launch on 0")
