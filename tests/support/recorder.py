import lightning
import torch

import mmdgen


class Gradient(lightning.Callback):
    """Saves the first step's gradient, before it is clipped."""

    def on_after_backward(self, trainer, module):
        if trainer.global_step == 0 and trainer.is_global_zero:
            gradient = torch.cat([p.grad.flatten() for p in module.generator.parameters()])
            torch.save(gradient, f"gradient-{trainer.world_size}.pt")


class Memory(mmdgen.heads.Exact):
    """A head with state: a buffer whose shape comes from the data, and a weight that it learns with its own noise."""

    def __init__(self):
        super().__init__(mmdgen.kernels.Laplace(1.0), balance=True)
        self.gain = torch.nn.Parameter(torch.ones(()))

    def fit(self, y):
        self.register_buffer("gap", torch.zeros(y.shape[-1]))

    def observe(self, x, y, labels=None):
        self.gap = self.gap.lerp((x.mean(-2) - y.mean(-2)).flatten(0, -2).mean(0), 0.1) + 1e-3 * labels.sum()
        with torch.enable_grad():
            (slope,) = torch.autograd.grad((self.gain * x.std() - torch.rand(())) ** 2, self.gain)
        self.gain.data -= 0.1 * slope

    def witness(self, x, y):
        return super().witness(x, y - 0.01 * self.gain * self.gap)


class HeadStates(lightning.Callback):
    """Saves the heads' state on every rank."""

    def on_train_end(self, trainer, module):
        torch.save(module.objective.state_dict(), f"heads-{trainer.global_rank}.pt")
