"""Pickles and exported PyTorch programs that the second release wrote still open and run.

`model.pt2` computes `2 * x * x + len(x) + 0.5` with a checked kernel that imports a file and
asserts. `in_place.pt2` doubles row 0, writes [1, 2] to row 1 as two views, and prints.
"""

import contextlib
import io
import pickle

import tilec
from package_test import ROOT, PackageTest, floats, library

torch = library("torch")

FROZEN = ROOT / "tests/data/python_v2"


class Frozen(PackageTest):
    def test_pickles_of_a_kernel_with_options_and_of_one_that_holds_its_files(self):
        checked, add = pickle.loads((FROZEN / "kernels.pickle").read_bytes())
        x = floats([3, 4])
        self.assertEqual(checked(x, 1), 4)
        self.refuses(tilec.LaunchError, "out of range", checked, x, 2)
        add(floats([1, 2]), x)
        self.assertEqual(x.tolist(), [4, 6])

    def test_an_exported_program_runs_and_trains(self):
        model = torch.export.load(FROZEN / "model.pt2").module()
        x = torch.arange(3.0, requires_grad=True)
        y = model(x)
        y.sum().backward()
        self.assertEqual((y.tolist(), x.grad.tolist()), ([3.5, 5.5, 11.5], [0, 4, 8]))
        self.refuses(tilec.LaunchError, "too large", model, x + 100)

    def test_an_exported_program_writes_views_and_prints(self):
        model = torch.export.load(FROZEN / "in_place.pt2").module()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            result = model(torch.full((2, 2), 3.0))
        self.assertEqual((result.tolist(), printed.getvalue()), ([[6, 6], [1, 2]], "first 6\n"))
