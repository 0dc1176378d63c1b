"""Checks of the fused pixel norm. `test_pixel_norm.py` runs them on a GPU, and under Triton's interpreter."""

import torch

from mmdgen.images import pixel_norm


def reference(x, weight, bias, noise, gain, slope):
    unit = (x - x.mean(-1, keepdim=True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()
    seen = unit if weight is None else unit * weight + bias
    seen = seen if gain is None else seen + noise.view(*x.shape[:-1], 1) * gain
    return torch.maximum(seen, slope * seen)


def check(device):
    for channels, has_affine, has_noise, slope in [
        (40, True, False, 1.0),
        (384, False, True, 0.2),
        (3, False, False, 1.0),
    ]:
        x = (3 + torch.randn(3, channels, 5, 7, device=device)).half().permute(0, 2, 3, 1).requires_grad_()
        weight, bias = torch.randn(2, channels, device=device) if has_affine else (None, None)
        noise = torch.randn(3, 70, device=device)[:, :35] if has_noise else None
        gain = torch.randn(channels, device=device, requires_grad=True) if has_noise else None
        found = pixel_norm._fused(x, weight, bias, noise, gain, 1e-5, slope)
        expected = reference(x.double(), weight, bias, noise, gain, slope)
        pull, inputs = torch.randn_like(found), [x, gain] if has_noise else [x]
        gradients = [torch.autograd.grad((each * pull).sum(), inputs, retain_graph=True) for each in (found, expected)]
        for a, b in [(found, expected), *zip(*gradients)]:
            assert (a - b).double().norm() < 2e-3 * b.double().norm(), channels
        slopes = [torch.autograd.grad((each * pull).sum(), x, create_graph=True)[0] for each in (found, expected)]
        a, b = (torch.autograd.grad(each.float().square().sum(), x)[0].double() for each in slopes)
        assert (a - b).norm() < 0.1 * b.norm(), channels


if __name__ == "__main__":
    torch.manual_seed(0)
    check("cpu")
    print("done")
