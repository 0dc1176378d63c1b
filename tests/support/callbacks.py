import signal

import lightning


class Interrupt(lightning.Callback):
    def __init__(self, step: int, number: int = signal.SIGINT) -> None:
        self.step, self.number = step, number

    def on_before_backward(self, trainer, *args):
        if trainer.global_step + 1 == self.step:
            signal.raise_signal(self.number)


def interrupt(step, number=signal.SIGINT):
    return (
        "--trainer.callbacks",
        f"[{{class_path: support.callbacks.Interrupt, init_args: {{step: {step}, number: {number:d}}}}}]",
    )
