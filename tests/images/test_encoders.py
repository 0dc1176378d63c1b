import pytest
import timm
import torch
from safetensors.torch import save_file
from support.mps import on_mps
from torch.nn import functional

from mmdgen import InputError
from mmdgen.nets import Pixels, Timm

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize("size", [(6, 6), (22, 37)])
def test_encoders_pool_any_size_on_mps_as_torch_does_elsewhere(size, hub):
    images = torch.rand(2, 3, *size, requires_grad=True)
    pooled, expected = (
        Pixels(4)(on_mps(images)).cpu(),
        functional.adaptive_avg_pool2d(images, 4).movedim(1, -1).flatten(1),
    )
    torch.testing.assert_close(pooled, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), images) for each in (pooled, expected)))
    encoder = Timm("convnext_atto.d2_in1k", "auto", stages=[2], groups=["cells"], grid=4)
    assert encoder(on_mps(images))[0].shape == (2, 16, 160)


def test_the_encoder_follows_the_size(hub):
    encoder = Timm("convnext_atto.d2_in1k", "auto", [1], ["cells", "positions"], grid=4)
    for size, positions in [((16, 32), 12 * 24), ((64, 64), 12 * 12), ((160, 128), 20 * 16)]:
        assert [block.shape[1] for block in encoder(torch.rand(1, 3, *size))] == [16, positions]


@pytest.mark.parametrize("name, size, stages", [("test_resnet", 32, [1, 2]), ("test_vit", 48, [1, 3])])
def test_a_timm_encoder_from_a_local_file(name, size, stages, tmp_path):
    save_file(timm.create_model(name).state_dict(), weights := tmp_path / "weights.safetensors")
    encoder, images = (Timm(name, size, stages, weights=str(weights)), torch.rand(3, 1, 28, 28, requires_grad=True))
    blocks = encoder(images)
    assert sum(block.shape[1] for block in blocks) == 2 * (1 + 1 + 4)  # a mean, a spread and four cells for each stage
    torch.testing.assert_close(encoder(images[:1])[0], blocks[0][:1], atol=1e-4, rtol=1e-3)
    assert torch.autograd.grad(blocks[-1].square().sum(), images)[0].abs().sum() > 0
    assert not any(p.requires_grad for p in encoder.parameters())
    (cells,) = Timm(name, size, stages[-1:], ["cells"], grid=99, weights=str(weights))(images)
    assert cells.shape[1] == {"test_resnet": 4 * 4, "test_vit": 3 * 3}[name]  # no position is counted twice
    with pytest.raises(InputError, match="cannot give stages"):
        Timm(name, size, [99], weights=str(weights))
    with pytest.raises(InputError, match="no weights file"):
        Timm(name, weights="absent.safetensors")
