import lightning
import torch


class Gradient(lightning.Callback):
    """Saves the first step's gradient, before it is clipped."""

    def on_after_backward(self, trainer, module):
        if trainer.global_step == 0 and trainer.is_global_zero:
            gradient = torch.cat([p.grad.flatten() for p in module.generator.parameters()])
            torch.save(gradient, f"gradient-{trainer.world_size}.pt")
