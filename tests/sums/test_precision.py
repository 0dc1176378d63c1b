import pytest
import torch

from mmdgen.sums.precision import full_precision


@pytest.mark.parametrize("switch", ["older", "newer"])
def test_tf32_is_off_inside_a_head_and_back_on_after_it(switch):
    products = torch.backends.cuda.matmul
    try:
        if switch == "older":
            torch.set_float32_matmul_precision("medium")
        else:
            products.fp32_precision = "tf32"
        with full_precision(torch.device("cuda")):
            assert (products.fp32_precision, products.allow_tf32) == ("ieee", False)  # raises if the switches disagree
        assert products.fp32_precision == "tf32"
        assert switch == "newer" or torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
