import torch
from support.training import flow, squares, trainer

from mmdgen.data import ArrayDataModule
from mmdgen.nets import ConvNet, Pixels
from mmdgen.training import FlowModule


class Counting(Pixels):
    seen = 0

    def forward(self, samples):
        self.seen += 0 if samples.requires_grad else len(samples)
        return super().forward(samples)


def test_real_images_are_encoded_once_if_they_fit_the_budget():
    images, results = squares(50), []
    for budget in (1, 0.01):
        torch.manual_seed(0)
        module = FlowModule(
            ConvNet([1, 16, 16], hidden=16, width=8), flow(), [Counting()], batch_size=8, feature_cache_mb=budget
        )
        trainer(max_steps=20).fit(module, ArrayDataModule(images, batch_size=32))
        results.append((module.space.encoders[0].seen, module.model.sample(8, seed=0)))
    assert results[1][0] - results[0][0] == 20 * 32 - 50
    torch.testing.assert_close(results[0][1], results[1][1], atol=0.02, rtol=0)


class Wide(Counting):
    cheap = False

    def forward(self, samples):
        return super().forward(samples).repeat(1, 100)


def test_an_encoder_that_does_not_fit_the_cache_does_not_keep_the_others_out():
    encoders = [Wide(), Counting()]
    module = FlowModule(ConvNet([1, 16, 16], hidden=16, width=8), flow(), encoders, batch_size=8, feature_cache_mb=1)
    trainer(max_steps=20).fit(module, ArrayDataModule(squares(50), batch_size=32))
    assert encoders[0].seen - encoders[1].seen == 20 * 32 - 50
