"""The scripts that drive the examples for simulation."""

import re

import numpy as np
from package_test import ROOT, PackageTest, library


class Scripts(PackageTest):
    def test_the_cloth_lands_on_its_target(self):
        library("torch")
        output = self.python("-B", ROOT / "examples/throw_cloth.py")
        losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
        self.assertLess(losses[-1], losses[0] / 100)

    def test_the_ray_tracer_writes_a_picture(self):
        self.python("-B", ROOT / "examples/render_spheres.py")
        header, pixels = (self.folder / "spheres.ppm").read_bytes().split(b"\n", 1)
        self.assertEqual(header, b"P6 480 360 255")
        picture = np.frombuffer(pixels, np.uint8).reshape(360 * 480, 3)
        self.assertGreater(len(np.unique(picture, axis=0)), 1000)
