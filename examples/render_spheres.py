"""Writes spheres.ppm, a picture of a thousand spheres, with ray_tracer.tile."""

from pathlib import Path

import numpy as np
import tilec

HEIGHT, WIDTH = 360, 480


def main() -> None:
    low, high = [-4, -3, 6, 0.05], [4, 3, 12, 0.3]
    spheres = np.random.default_rng(0).uniform(low, high, (1000, 4)).astype(np.float32)
    tracer = tilec.load(Path(__file__).with_name("ray_tracer.tile"))
    picture = tracer.render(spheres, H=HEIGHT, W=WIDTH)
    Path("spheres.ppm").write_bytes(f"P6 {WIDTH} {HEIGHT} 255\n".encode() + picture.tobytes())


if __name__ == "__main__":
    main()
