import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mmdgen import InputError
from mmdgen.images.convolutions import doubled_convolution, narrowing_convolution
from mmdgen.nets import ConvNet, Edges, GrainNet, PhotoNet


@given(st.integers(1, 5), st.integers(1, 5), st.integers(1, 4))
def test_the_short_cut_is_a_doubling_and_then_a_convolution(height, width, channels):
    x, conv = torch.randn(2, channels, height, width).double(), nn.Conv2d(channels, 3, 3, padding=1).double()
    torch.testing.assert_close(doubled_convolution(x, conv), conv(x.repeat_interleave(2, 2).repeat_interleave(2, 3)))
    torch.testing.assert_close(narrowing_convolution(x, conv), conv(x))


@pytest.mark.parametrize("shape, factor", [([3, 16, 16], 2), ([1, 12, 16], 4)])
def test_an_enlarged_generator_starts_with_the_same_pictures(shape, factor):
    small = GrainNet(shape, hidden=8, width=32)
    large = small.grow(factor)
    latents = torch.randn(2, large.latent_dim)
    logits = small(latents[:, : small.latent_dim]).logit()
    for _ in range(factor // 2):
        logits = nn.functional.interpolate(logits, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(large(latents), logits.sigmoid())


@pytest.mark.parametrize("shape", [(1, 16, 16), (1, 28, 28), (3, 32, 32), (3, 45, 30), (3, 128, 128), (1, 8, 8)])
@pytest.mark.parametrize(
    "kind, options",
    [(ConvNet, {}), (ConvNet, {"blocks": 1}), (PhotoNet, {}), (GrainNet, {}), (GrainNet, {"blocks": 2})],
)
def test_an_image_generator_makes_any_size_sample_by_sample(shape, kind, options):
    generator = kind(shape, latent_dim=48, hidden=16, **options)
    latents = torch.randn(3, generator.latent_dim)
    images = generator(latents)
    assert images.shape == (3, *shape)
    torch.testing.assert_close(generator(latents[:1]), images[:1])
    assert all(block.isfinite().all() for block in Edges()(images))


@pytest.mark.parametrize("kind", [ConvNet, GrainNet])
@pytest.mark.parametrize("blocks", [-1, 65])
def test_residual_blocks_have_limits(kind, blocks):
    with pytest.raises(InputError, match=f"{kind.__name__}'s limits are 0 and 64 blocks"):
        kind([3, 16, 16], width=8, blocks=blocks)
