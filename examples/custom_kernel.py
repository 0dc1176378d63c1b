"""Write a kernel, check it, and use it. To train with it: mmdgen train --head.kernel custom_kernel.Cauchy"""

import torch

import mmdgen
from mmdgen.kernels import RadialKernel


class Cauchy(RadialKernel):
    def profile(self, sq_dist):
        return 1 / (1 + sq_dist)


if __name__ == "__main__":
    kernel = Cauchy(bandwidth=1.0)
    mmdgen.testing.check_kernel(kernel)

    torch.manual_seed(0)
    x, y = torch.randn(200, 2) + 2, torch.randn(200, 2)
    moved = mmdgen.NoisyFlow(mmdgen.heads.Exact(kernel), step_size=1.0, noise=0.1).run(x, y, steps=300)
    print(f"MMD² fell from {mmdgen.mmd2(x, y, kernel):.4f} to {mmdgen.mmd2(moved, y, kernel):.4f}")
