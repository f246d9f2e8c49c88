import functools
import json
import os
import pickle
import resource
import signal
import subprocess
import sys
import time
import zipfile
from unittest import mock

import numpy as np
import safetensors.numpy
from float8_reference import CODES, VALUES
from tool_test import BIN, PATIENCE, SAXPY, ToolTest, measures_bytes

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


TWO_RESULTS = "kernel k(a: out tensor<u8>[1], b: out tensor<u8>[100000]) threads(1) {}"


def with_header(header, data):
    return len(header).to_bytes(8, "little") + header.encode() + data


def header_of(whole):
    return json.loads(whole[8 : 8 + int.from_bytes(whole[:8], "little")])


def copy_kernel(rank):
    """Copies x to y, with a thread for each row."""
    sizes = "ABCDE"[:rank]
    shape = ", ".join(sizes)
    loops = "".join(f"for {size.lower()} in 0..{size} {{ " for size in sizes[1:])
    element = f"[{shape.lower()}]"
    return f"""
    kernel copy<T>(x: tensor<T>[{shape}], y: out tensor<T>[{shape}]) threads({sizes[:1] or 1}) {{
      let a = tid();
      {loops} y{element} = x{element}; {"}" * (rank - 1)}
    }}"""


def extremes(dtype):
    """A 2 x 3 array that has the type's edge cases."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [info.min, info.max, info.smallest_subnormal, -0.0, np.inf, np.nan]
    elif dtype.kind == "b":
        values = [True, False, False, True, True, False]
    else:
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2, 100]
    return np.array(values, dtype).reshape(2, 3)


class TensorFileTest(ToolTest):
    def copy(self, source, *options, rank=2, to="y.npy", **more):
        kernel = self.write("copy.tile", copy_kernel(rank))
        return self.tilerun(kernel, f"x={source}", "-o", f"y={to}", *options, **more)

    def save(self, array, version=None):
        with open(self.folder / "x.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        return "x.npy"

    def copied(self, array, *options, version=None):
        self.copy(self.save(array, version), *options, rank=array.ndim)
        return np.load(self.folder / "y.npy")

    def assert_same(self, actual, expected):
        self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
        self.assertEqual(actual.tobytes(), expected.tobytes())

    def assert_refused(self, source, cause, *options):
        error = self.copy(source, *options, status=1).stderr
        self.assert_has(error, source.split(":")[0], cause)
        self.assertNotIn("y.npy", self.files())


class NpyTest(TensorFileTest):
    def test_every_dtype_in_both_byte_orders(self):
        for dtype in DTYPES:
            for order in "<>":
                with self.subTest(order + dtype):
                    self.assert_same(self.copied(extremes(order + dtype)), extremes(dtype))

    def test_long_double_is_read_as_f64(self):
        array = np.array([[0.1, -2.5]])
        self.assert_same(self.copied(array.astype(np.longdouble)), array)

    def test_every_version(self):
        for version in [(1, 0), (2, 0), (3, 0)]:
            self.assert_same(self.copied(extremes("f4"), version=version), extremes("f4"))

    def test_every_rank_in_both_orders(self):
        for shape in [(), (7,), (300, 401), (2, 3, 4), (2, 1, 3, 5), (2, 3, 2, 3, 2)]:
            array = np.arange(np.prod(shape), dtype="i4").reshape(shape)
            with self.subTest(shape):
                self.assert_same(self.copied(array), array)
                self.assert_same(self.copied(np.array(array, order="F")), array)

    def test_empty(self):
        for shape in [(0,), (0, 3), (3, 0)]:
            self.assert_same(self.copied(np.zeros(shape, "f4")), np.zeros(shape, "f4"))

    def test_a_scalar_parameter_takes_rank_0(self):
        self.write("saxpy.tile", SAXPY)
        result = self.tilerun("saxpy.tile", f"a={self.save(np.array(2.0))}", "x=[4]", "y=[1]")
        self.assertEqual(result.stdout, "y: f32[1] = [9]\n")

    def test_numpy_defaults_are_converted(self):
        self.assert_same(self.copied(np.arange(3), "-D", "T=u8"), np.arange(3, dtype="u1"))
        exact = self.copy(self.save(np.array([[0.5]])), "-D", "T=f32")
        self.assertEqual(exact.stderr, "")
        rounded = self.copy(self.save(np.array([[0.1]])), "-D", "T=f32")
        self.assertEqual(rounded.stderr, "note: `x` was rounded from f64 to f32\n")
        self.assert_same(np.load(self.folder / "y.npy"), np.array([[0.1]], "f4"))

    def test_values_that_do_not_fit(self):
        self.assert_refused(self.save(np.array([[1, 256]])), "256 does not fit u8", "-D", "T=u8")
        self.assert_refused(self.save(np.array([[1.5]])), "1.5 does not fit i32", "-D", "T=i32")
        self.assert_refused(self.save(np.array([[1e6]])), "does not fit f16", "-D", "T=f16")

    def test_bf16_is_saved_as_float32(self):
        result = self.copied(np.array([1.0, 3.14159, -256.5], "f4"), "-D", "T=bf16")
        self.assert_same(result, np.array([1.0, 3.140625, -256.0], "f4"))

    def test_truncated_anywhere(self):
        whole = self.read(self.save(extremes("f4")))
        for length in [0, 3, 7, 9, 50, 128, len(whole) - 1]:
            self.assert_refused(self.write("x.npy", whole[:length]), "is truncated")

    def test_files_that_hold_no_tensor(self):
        for array, cause in [
            (np.array([{}], object), "pickled Python objects"),
            (np.array([1j]), "complex numbers"),
            (np.array(["text"]), "text, not numbers"),
            (np.zeros(2, "i4,f4"), "records"),
        ]:
            self.assert_refused(self.save(array), cause)
        self.assert_refused(self.write("x.npy", pickle.dumps([1])), "it is a pickle")
        self.assert_refused(self.write("x.npy", "1,2\n3,4\n"), "is not a .npy file")
        np.savez(self.folder / "x.npz", x=np.ones(2))
        self.assert_refused(self.write("x.npy", self.read("x.npz")), "a zip archive")
        self.assert_refused("missing.npy", "No such file")

    def test_a_git_lfs_pointer_is_named(self):
        for name in "x.npy", "x.safetensors":
            pointer = self.write(name, "version https://git-lfs.github.com/spec/v1\nsize 9\n")
            self.assert_refused(pointer, "git lfs pull")

    def test_any_name_and_a_pipe_give_the_same(self):
        self.assert_refused(self.write("x.csv", "1,2\n3,4\n"), "no .npy, .npz or .safetensors")
        array = extremes("f4")
        whole = self.read(self.save(array))
        self.enterContext(mock.patch.dict(os.environ, HOME=str(self.folder)))
        for name in self.write("A.NPY", whole), self.write("x.bin", whole), "~/A.NPY":
            self.copy(name, to="~/Y.NPY")
            self.assert_same(np.load(self.folder / "Y.NPY"), array)
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        with open(writer, "wb") as pipe:
            pipe.write(whole)
        self.copy(f"/dev/fd/{reader}", pass_fds=[reader])
        self.assert_same(np.load(self.folder / "y.npy"), array)

    def test_a_mismatched_file_is_named(self):
        self.assert_refused(self.save(np.ones(5, "f4")), "wants tensor<f32>[A, B], but got f32[5]")


class NpzTest(TensorFileTest):
    def test_stored_compressed_and_with_64_bit_offsets(self):
        arrays = {"a": extremes("i2"), "b/é": np.random.default_rng(0).random((700, 500))}
        for save in np.savez, np.savez_compressed:
            for limit in zipfile.ZIP64_LIMIT, 1:
                with mock.patch("zipfile.ZIP64_LIMIT", limit):
                    save(self.folder / "d.npz", empty=np.ones(0), **arrays)
                for name, array in arrays.items():
                    self.copy(f"d.npz:{name}")
                    self.assert_same(np.load(self.folder / "y.npy"), array)
        (self.folder / "y.npy").unlink()
        self.assert_refused("d.npz", "say which tensor, as in d.npz:NAME; it has a, b/é, empty")
        self.assert_refused("d.npz:c", "has no tensor `c`")

    def test_the_only_array_needs_no_name_and_the_file_no_extension(self):
        np.savez(self.folder / "d.npz", np.asfortranarray(extremes(">f4")))
        for name in "D.NPZ", "d.bin":
            self.copy(self.write(name, self.read("d.npz")))
            self.assert_same(np.load(self.folder / "y.npy"), extremes("f4"))
        self.assertIn("is saved as FILE.npy", self.copy("d.npz", to="y.npz", status=1).stderr)

    def test_what_is_refused(self):
        np.savez(self.folder / "d.npz")
        self.assert_refused("d.npz", "holds no tensors")
        np.savez(self.folder / "d.npz", np.array([None]))
        self.assert_refused("d.npz", "pickled Python objects")
        with zipfile.ZipFile(self.folder / "d.npz", "w", zipfile.ZIP_BZIP2) as archive:
            archive.write(self.folder / self.save(np.ones(2)), "x.npy")
        self.assert_refused("d.npz", "not packed as np.savez_compressed does it")
        self.assert_refused(self.write("d.npz", self.read("x.npy")), "it is a .npy file")

    def test_damage_is_never_read_as_data(self):
        for save in np.savez, np.savez_compressed:
            save(self.folder / "d.npz", np.random.default_rng(0).random((40, 40)))
            whole = self.read("d.npz")
            flipped = whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]
            for damaged in flipped, whole[:-30], whole[:100] + whole[200:]:
                self.assert_refused(self.write("d.npz", damaged), "truncated")

    def test_a_large_array_is_unpacked_only_when_its_values_are_needed(self):
        for save in np.savez, np.savez_compressed:
            for shape, text in ((500, 500), "damaged"), ((250000,), "but got f64[250000]"):
                save(self.folder / "d.npz", np.random.default_rng(0).random(shape))
                whole = self.read("d.npz")
                flipped = whole[:-5000] + bytes([whole[-5000] ^ 1]) + whole[-4999:]
                self.assert_refused(self.write("d.npz", flipped), text)


class SafetensorsTest(TensorFileTest):
    def save_all(self, tensors):
        safetensors.numpy.save_file(tensors, self.folder / "m.safetensors", {"format": "pt"})
        return "m.safetensors"

    def load(self, name):
        return safetensors.numpy.load_file(self.folder / name)

    def test_every_dtype_in_and_out(self):
        file = self.save_all({f"layer.{dtype}": extremes(dtype) for dtype in DTYPES})
        for dtype in DTYPES:
            self.copy(f"{file}:layer.{dtype}", to="y.safetensors")
            self.assert_same(self.load("y.safetensors")["y"], extremes(dtype))

    def test_rank_0_and_empty_and_an_only_tensor(self):
        for array in [np.array(2.5, "f4"), np.zeros((0, 3), "f4")]:
            self.copy(self.save_all({"w": array}), rank=array.ndim, to="y.safetensors:größe")
            self.assert_same(self.load("y.safetensors")["größe"], array)

    def test_bf16_in_and_out(self):
        bits = np.array([[0x3F80, 0xC049, 0x7F7F]], "u2")
        # NumPy has no bf16, so the library writes the bits as u16, and the header is relabelled.
        whole = self.read(self.save_all({"w": bits}))
        length = int.from_bytes(whole[:8], "little")
        self.write(
            "m.safetensors", (length + 1).to_bytes(8, "little") + whole[8:].replace(b"U16", b"BF16")
        )
        self.copy("m.safetensors:w")
        self.assert_same(np.load(self.folder / "y.npy"), (bits.astype("u4") << 16).view("f4"))
        self.copy("m.safetensors:w", to="y.safetensors")
        [(name, tensor)] = safetensors.deserialize(self.read("y.safetensors"))
        self.assertEqual((name, tensor["dtype"], tensor["shape"]), ("y", "BF16", [1, 3]))
        self.assertEqual(bytes(tensor["data"]), bits.tobytes())

    def test_8_bit_floats_in_and_out(self):
        whole = self.read(self.save_all({"w": CODES.reshape(16, 16)}))
        length = int.from_bytes(whole[:8], "little")
        for name, dtype in [("f8e4m3", "F8_E4M3"), ("f8e5m2", "F8_E5M2")]:
            relabelled = whole[8:].replace(b"U8", dtype.encode(), 1)
            self.write("m.safetensors", (length + 5).to_bytes(8, "little") + relabelled)
            self.copy("m.safetensors:w")
            saved = np.load(self.folder / "y.npy")
            self.assertEqual(saved.dtype, "f4")
            np.testing.assert_array_equal(saved.ravel(), VALUES[name])
            self.copy("m.safetensors:w", to="y.safetensors")
            [(_, tensor)] = safetensors.deserialize(self.read("y.safetensors"))
            self.assertEqual((tensor["dtype"], bytes(tensor["data"])), (dtype, CODES.tobytes()))

    def test_several_results_in_one_file(self):
        source = """kernel k(a: out tensor<u8>[3], b: out tensor<f64>[1]) threads(1) {
          a[2] = 7; b[0] = 0.5;
        }"""
        self.tilerun(self.write("k.tile", source), "-o", "a=r.safetensors", "-o", "b=r.safetensors")
        tensors = self.load("r.safetensors")
        self.assert_same(tensors["a"], np.array([0, 0, 7], "u1"))
        self.assert_same(tensors["b"], np.array([0.5]))

    def test_saving_keeps_the_other_tensors_and_the_metadata(self):
        old = {dtype: extremes(dtype) for dtype in DTYPES} | {"empty": np.zeros((0, 2), "f4")}
        old |= {"odd": np.arange(3, dtype="u1"), "large": np.arange(300_001, dtype="f4")}
        file = self.save_all(old)
        self.copy("[[1, 2, 3]]", to=f"{file}:f4")
        self.copy("[[true]]", to=file)
        new = old | {"f4": np.array([[1, 2, 3]], "i4"), "y": np.array([[True]])}
        saved = self.load(file)
        self.assertEqual(set(saved), set(new))
        for name, array in new.items():
            self.assert_same(saved[name], array)
            begin = header_of(self.read(file))[name]["data_offsets"][0]
            self.assertEqual(begin % array.itemsize, 0)
        self.assertEqual(header_of(self.read(file))["__metadata__"], {"format": "pt"})

    def test_saving_keeps_a_type_that_tile_lacks(self):
        scales = {"dtype": "F8_E8M0", "shape": [3], "data_offsets": [0, 3]}
        self.write("m.safetensors", with_header(json.dumps({"s": scales}), b"abc"))
        self.copy("[[1]]", to="m.safetensors")
        whole = self.read("m.safetensors")
        self.assertEqual(header_of(whole)["s"], scales | {"data_offsets": [4, 7]})
        self.assertEqual(whole[-7:], b"\1\0\0\0abc")

    def test_a_file_whose_contents_cannot_be_kept_is_refused(self):
        whole = self.read(self.save_all({"w": extremes("f4")}))
        for contents in whole[:-1], whole.replace(b"shape", b"shame"), b"my notes, misnamed":
            file = self.write("m.safetensors", contents)
            self.assertIn("would lose what it holds", self.copy("[[1]]", to=file, status=1).stderr)
            self.assertEqual(self.read(file), contents)
        self.copy("[[1]]", to=self.write("m.safetensors", ""))

    def test_results_sent_to_one_file_by_any_path_are_all_kept(self):
        self.write("k.tile", TWO_RESULTS)
        os.symlink("r.safetensors", self.folder / "link.safetensors")
        os.symlink(".", self.folder / "here")
        for other in "link.safetensors", "here/r.safetensors", "./r.safetensors":
            self.tilerun("k.tile", "-o", "a=r.safetensors", "-o", f"b={other}")
            self.assertEqual(sorted(self.load("r.safetensors")), ["a", "b"])
            os.remove(self.folder / "r.safetensors")

    def test_runs_that_save_to_one_file_at_once_lose_nothing(self):
        file = self.save_all({"w": np.zeros(4 << 20, "u1")})
        command = [BIN / "tilerun", self.write("k.tile", TWO_RESULTS), "--device", "cpu", "-o"]
        runs = [
            subprocess.Popen(
                [*command, f"a={file}:{name}"], cwd=self.folder, stdout=subprocess.DEVNULL
            )
            for name in "abcdef"
        ]
        self.assertEqual([run.wait(PATIENCE) for run in runs], [0] * 6)
        self.assertEqual(sorted(self.load(file)), list("abcdefw"))

    def test_a_header_may_start_with_white_space(self):
        header = ' \n{"w": {"dtype": "U8", "shape": [1, 2], "data_offsets": [0, 2]}}'
        self.copy(self.write("M.SafeTensors", with_header(header, b"\1\2")) + ":w")
        self.assert_same(np.load(self.folder / "y.npy"), np.array([[1, 2]], "u1"))

    def test_mistakes(self):
        file = self.save_all({"bias": extremes("f4"), "weight": extremes("f4")})
        self.assert_refused(file, "say which tensor")
        self.assert_refused(f"{file}:w", "has no tensor `w`; it has weight, bias")
        whole = self.read(file)
        for length in [4, 30, len(whole) - 1]:
            self.assert_refused(self.write(file, whole[:length]) + ":weight", "is truncated")
        self.assert_refused(
            self.write(file, whole.replace(b"[2,3]", b"[3,3]")) + ":bias", "damaged"
        )
        self.assert_refused(
            self.write(file, whole.replace(b"[2,3]", b"[6e0]")) + ":bias", "not an integer"
        )
        self.assert_refused(self.write(file, pickle.dumps(list(range(99)))), "not a .safetensors")


class OutputTest(TensorFileTest):
    def test_an_input_is_never_changed(self):
        before = self.read(self.save(extremes("f4")))
        os.symlink("x.npy", self.folder / "link.npy")
        for name in ["x.npy", "link.npy"]:
            self.assertIn("never changed", self.copy("x.npy", to=name, status=1).stderr)
        self.assertEqual(self.read("x.npy"), before)

    def test_a_read_only_file_is_refused_before_the_launch(self):
        source = self.write(
            "k.tile", 'kernel k(y: out tensor<i32>[1]) threads(1) { print("ran"); }'
        )
        os.chmod(self.folder / self.write("y.npy", "old"), 0o444)
        result = self.tilerun(source, "-o", "y=y.npy", status=1)
        self.assertIn("cannot write y.npy: it is read-only", result.stderr)
        self.assertEqual((result.stdout, self.read("y.npy")), ("", b"old"))

    def test_two_results_cannot_share_a_npy_file(self):
        self.write("k.tile", TWO_RESULTS)
        for link in "link.npy", "link.safetensors":
            os.symlink("r.npy", self.folder / link)
            result = self.tilerun("k.tile", "-o", "a=r.npy", "-o", f"b={link}", status=1)
            self.assertIn("two results would be saved as one", result.stderr)
        self.assertNotIn("r.npy", self.files())

    def test_a_signal_leaves_no_partial_file(self):
        # The second output is a pipe that nobody reads, which holds the run with the first unsaved.
        os.mkfifo(self.folder / "b.npy")
        command = [BIN / "tilerun", self.write("k.tile", TWO_RESULTS), "--device", "cpu"]
        command += ["-o", f"a={self.write('a.npy', 'old')}", "-o", "b=b.npy"]
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            not_ignored = functools.partial(signal.signal, number, signal.SIG_DFL)
            run = subprocess.Popen(command, cwd=self.folder, preexec_fn=not_ignored)
            while len(self.files()) == 3 and run.poll() is None:
                time.sleep(0.005)
            run.send_signal(number)
            self.assertEqual(run.wait(PATIENCE), -number)
            self.assertEqual(self.files(), ["a.npy", "b.npy", "k.tile"])
            self.assertEqual(self.read("a.npy"), b"old")

    def test_a_failed_launch_keeps_the_old_file(self):
        source = 'kernel k(y: out tensor<i32>[1]) threads(1) { assert(tid() > 0, "no"); }'
        self.write("y.npy", "old")
        self.tilerun(self.write("k.tile", source), "-o", "y=y.npy", status=1)
        self.assertEqual(self.read("y.npy"), b"old")

    def test_a_full_disk_keeps_every_old_file(self):
        self.write("k.tile", TWO_RESULTS)
        outputs = ["-o", f"a={self.write('a.npy', 'old')}", "-o", f"b={self.write('b.npy', 'old')}"]

        def limit_files():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

        result = self.tilerun("k.tile", *outputs, preexec_fn=limit_files, status=1)
        self.assertIn("cannot write b.npy", result.stderr)
        self.assertEqual(self.read("a.npy") + self.read("b.npy"), b"oldold")
        self.assertEqual(self.files(), ["a.npy", "b.npy", "k.tile"])

    def test_a_reader_of_the_old_file_keeps_it_whole(self):
        with open(self.folder / self.write("y.npy", "old"), "rb") as reader:
            self.copy("[[1]]")
            self.assertEqual(reader.read(), b"old")
        self.assert_same(np.load(self.folder / "y.npy"), np.array([[1]], "i4"))


@measures_bytes
class MemoryTest(TensorFileTest):
    # A child's peak starts at its parent's size, so a small process stands between.
    MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""

    def peak_bytes(self, array):
        source = "kernel k(x: mut tensor<f32>[M, N]) threads(1) { x[0, 0] = 2; }"
        command = [sys.executable, "-c", self.MEASURE, str(BIN / "tilerun"), "--device", "cpu"]
        command += [self.write("k.tile", source), f"x={self.save(array)}", "-o", "x=y.npy"]
        return int(subprocess.check_output(command, cwd=self.folder))

    def test_stays_near_one_copy(self):
        base = self.peak_bytes(np.ones((1, 1), "f4"))
        array = np.ones((4096, 4096), "f4")
        for stored in [array, np.asfortranarray(array.astype(">f8"))]:
            self.assertLess(self.peak_bytes(stored) - base, 1.25 * array.nbytes)
