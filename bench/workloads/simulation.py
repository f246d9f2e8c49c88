"""What users of Warp, MuJoCo-Warp and Taichi write: particles, grids and rays."""

import itertools
import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from harness.checks import by_norm
from harness.tensors import arange, empty, normal, tensor, uniform
from harness.work import Work, kernels, workload
from peers import cuda
from torch import Tensor
from torch.utils.checkpoint import checkpoint

State = tuple[Tensor, Tensor]  # Positions and velocities.
k = kernels("simulation")


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def plain_cloth_step(x: Tensor, v: Tensor) -> State:
    n = len(x)
    i, j = torch.meshgrid(arange(n), arange(n), indexing="ij")
    force = tensor([0, -9.8, 0])
    for a, b in set(itertools.product((-1, 0, 1), repeat=2)) - {(0, 0)}:
        d = x.roll((-a, -b), (0, 1)) - x
        there = ((i + a >= 0) & (i + a < n) & (j + b >= 0) & (j + b < n))[..., None]
        force = force + there * d * 400 * (1 - math.hypot(a, b) * dot(d, d).rsqrt())
    v = 0.99 * v + force * 0.005
    return x + v * 0.005, v


def cloth_in_cuda(x0: Tensor, v0: Tensor, seed: Tensor, steps: int) -> tuple[Tensor, ...]:
    n = len(x0)
    xs, vs = empty(steps + 1, n, n, 3), empty(steps + 1, n, n, 3)
    dx, dv = torch.zeros_like(xs), torch.empty_like(xs)
    xs[0], vs[0], dx[steps], dv[steps] = x0.detach(), v0.detach(), seed, 0
    for t in range(steps):
        cuda.launch("cloth", n * n, xs[t], vs[t], xs[t + 1], vs[t + 1], n)
    for t in reversed(range(steps)):
        cuda.launch("cloth_back", n * n, xs[t], dx[t + 1], dv[t + 1], dx[t], dv[t], n)
    return xs[steps], dx[0], dv[0]


@workload("gradients", "cloth 1024x1024, 16 steps, forward and backward")
def cloth(small: bool) -> Work:
    n, steps = (5, 4) if small else (1024, 16)
    i, j = torch.meshgrid(arange(n), arange(n), indexing="ij")
    x0 = (torch.stack([i, 0 * i, j], -1) + 0.05 * normal(n, n, 3)).requires_grad_()
    v0, seed = normal(n, n, 3).requires_grad_(), normal(n, n, 3)

    def with_gradients(last: Tensor) -> tuple[Tensor, ...]:
        return last, *torch.autograd.grad(last, (x0, v0), seed)

    def rollout(step: Callable[[Tensor, Tensor], State]) -> tuple[Tensor, ...]:
        state = x0, v0
        for _ in range(steps):
            state = step(*state)
        return with_gradients(state[0])

    return Work(
        tile={
            "pipeline": lambda: with_gradients(k.cloth_rollout(x0, v0, steps)),
            "autograd loop": lambda: rollout(k.cloth_step),
        },
        reference=lambda: rollout(partial(checkpoint, plain_cloth_step, use_reentrant=False)),
        peers={"CUDA C": lambda: cloth_in_cuda(x0, v0, seed, steps)},
        check=by_norm(2e-3),
    )


@workload("threads", "MPM particles to a 128^3 grid, 2M")
def mpm(small: bool) -> Work:
    n, g = (50, 8) if small else (1 << 21, 128)
    x, v, affine = uniform(n, 3) * (g / 2) + 2, normal(n, 3), normal(n, 3, 3)
    x = x[(x.floor() * tensor([g * g, g, 1.0])).sum(1).argsort()]

    def onto(scatter: Callable[[Tensor], object]) -> Tensor:
        grid = x.new_zeros(g, g, g, 4)
        scatter(grid)
        return grid

    def plain(grid: Tensor) -> None:
        base = (x - 0.5).long()
        f = x - base
        w = 0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2
        for a, b, c in itertools.product(range(3), repeat=3):
            momentum = v + (affine * (tensor([a, b, c]) - f)[:, None]).sum(-1)
            node = torch.cat([momentum, torch.ones_like(f[:, :1])], 1)
            at = ((base[:, 0] + a) * g + base[:, 1] + b) * g + base[:, 2] + c
            weight = w[a][:, 0] * w[b][:, 1] * w[c][:, 2]
            grid.view(-1, 4).index_add_(0, at, node * weight[:, None])

    def in_cuda(name: str) -> Tensor:
        return onto(lambda grid: cuda.launch(name, n, x, v, affine, grid, g, n))

    return Work(
        tile={
            "threads": lambda: onto(partial(k.p2g, x, v, affine)),
            "4 lanes": lambda: onto(partial(k.p2g_lanes, x, v, affine)),
        },
        reference=lambda: onto(plain),
        peers={
            "CUDA C/scalar atomics": lambda: in_cuda("p2g"),
            "CUDA C/float4 atomics": lambda: in_cuda("p2g_wide"),
        },
        check=by_norm(1e-4),
    )


@workload("threads", "7-point stencil 256x512x512")
def heat(small: bool) -> Work:
    d, h, w = (5, 6, 7) if small else (256, 512, 512)
    u = normal(d, h, w)

    def reference() -> Tensor:
        p, m = F.pad(u, (1,) * 6), slice(1, -1)
        near = p[2:, m, m] + p[:-2, m, m] + p[m, 2:, m] + p[m, :-2, m] + p[m, m, 2:] + p[m, m, :-2]
        return 0.4 * u + 0.1 * near

    return Work(
        tile={"threads": lambda: k.heat(u), "tiles": lambda: k.heat_tiled(u)},
        reference=reference,
        peers={"CUDA C": cuda.into(u, "heat", 0, lambda y: (u, y, d, h, w), grid=(w // 256, h, d))},
        check=by_norm(1e-5),
    )


@workload("threads", "LBM D2Q9 2048x2048")
def lbm(small: bool) -> Work:
    h, w = (5, 6) if small else (2048, 2048)
    cx, cy = [0, 1, 0, -1, 0, 1, -1, -1, 1], [0, 0, 1, 0, -1, 1, 1, -1, -1]
    weights = tensor([16.0, 4, 4, 4, 4, 1, 1, 1, 1])[:, None, None] / 36
    f = weights * (1 + 0.3 * uniform(9, h, w))

    def reference() -> Tensor:
        g = torch.stack([f[d].roll((cy[d], cx[d]), (0, 1)) for d in range(9)])
        rho, x, y = g.sum(0), tensor(cx)[:, None, None], tensor(cy)[:, None, None]
        ux, uy = (g * x).sum(0) / rho, (g * y).sum(0) / rho
        cu = 3 * (x * ux + y * uy)
        return g + 1.7 * (weights * rho * (1 + cu + 0.5 * cu * cu - 1.5 * (ux * ux + uy * uy)) - g)

    return Work(
        tile={"for": lambda: k.lbm(f, 1.7), "const for": lambda: k.lbm_unrolled(f, 1.7)},
        reference=reference,
        peers={"CUDA C": cuda.into(f, "lbm", h * w, lambda y: (f, 1.7, y, h, w))},
        check=by_norm(1e-5),
    )


@workload("threads", "n-body 65536")
def nbody(small: bool) -> Work:
    n = 150 if small else 65536
    bodies = uniform(n, 4)

    def pull(own: Tensor) -> Tensor:
        d = bodies[:, :3] - own[:, None, :3]
        return (d * bodies[:, 3:] * (dot(d, d) + 0.01) ** -1.5).sum(1)

    return Work(
        tile={
            "tiles": lambda: k.gravity(bodies),
            "threads": lambda: k.gravity_threads(bodies),
            "threads, fast_rsqrt": lambda: k.gravity_threads(bodies, FAST="true"),
        },
        reference=lambda: torch.cat([pull(part) for part in bodies.split(256)]),
        peers={"CUDA C": cuda.into(empty(n, 3), "gravity", n, lambda y: (bodies, y, n), block=128)},
        check=by_norm(1e-3),
    )


def tree_of_spheres(levels: int, radius: float) -> tuple[Tensor, Tensor, Tensor]:
    """Gives each node's box and children, and the spheres."""
    leaves = 1 << levels
    spheres = torch.cat([uniform(leaves, 3), empty(leaves, 1).fill_(radius)], 1)
    for level in range(levels):
        groups = spheres.view(1 << level, -1, 4)
        order = groups[..., level % 3].argsort(1)
        spheres = groups.gather(1, order[..., None].expand(-1, -1, 4)).view(-1, 4)
    low, high = spheres[:, :3] - spheres[:, 3:], spheres[:, :3] + spheres[:, 3:]
    boxes = [
        torch.stack([low.view(1 << level, -1, 3).amin(1), high.view(1 << level, -1, 3).amax(1)], 1)
        for level in range(levels + 1)
    ]
    left = torch.cat([2 * arange(leaves - 1) + 1, ~arange(leaves)])
    return torch.cat(boxes), torch.stack([left, left + 1], 1).int(), spheres


@workload("threads", "BVH of 32768 spheres, 1M rays, a stack for each thread")
def bvh(small: bool) -> Work:
    levels, radius, side = (5, 0.1, 12) if small else (15, 0.005, 1024)
    n = side * side
    boxes, children, spheres = tree_of_spheres(levels, radius)
    pixels = torch.cartesian_prod(*[(arange(side) + 0.5) / side - 0.5] * 2)
    directions = F.normalize(torch.cat([pixels, empty(n, 1).fill_(1.5)], 1), dim=1)
    origins = tensor([0.5, 0.5, -1.0]).repeat(n, 1)
    scene = boxes, children, spheres, origins, directions

    def depth(rays: Tensor) -> Tensor:
        to = (spheres[:, :3] - origins[0]).double()  # All rays have one origin.
        along = rays.double() @ to.T / rays.double().norm(dim=1, keepdim=True)
        gap = along * along + (spheres[:, 3].double() ** 2 - (to * to).sum(1))
        return (along - gap.sqrt_()).nan_to_num_(4).amin(1).float()

    return Work(
        tile={"array": lambda: k.trace(*scene), "shared": lambda: k.trace_shared(*scene)},
        reference=lambda: torch.cat([depth(part) for part in directions.split(1024)]),
        peers={"CUDA C": cuda.into(empty(n), "trace", n, lambda y: (*scene, y, n), block=128)},
    )
