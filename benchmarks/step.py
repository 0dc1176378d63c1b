"""A training step beside a bare PyTorch loop that does the same work, and where its time goes.

python benchmarks/step.py --data fashion-mnist [any setting of mmdgen train]
"""

import argparse
import copy
import statistics
from collections import defaultdict

import lightning
import torch
from rows import train_row

from mmdgen.devices import now
from mmdgen.model.generator import generate
from mmdgen.training import FlowModule
from mmdgen.training.ranks import Ranks

PRECISIONS = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Bare:
    """The same networks, features, head and optimiser, with no framework, seeding, schedule or check."""

    def __init__(self, module: FlowModule, precision: str) -> None:
        self.module, self.dtype = module, PRECISIONS[precision]
        self.generator, self.ema = copy.deepcopy(module.generator), copy.deepcopy(module.ema_generator)
        self.optimizer = module.optimiser.build(self.generator, precision)
        self.objective = copy.deepcopy(module.objective)
        self.parts: dict[str, float] = defaultdict(float)

    def step(self, timed: bool = False) -> None:
        module, device, last = self.module, self.module.device, now(self.module.device) if timed else 0.0

        def lap(name: str) -> None:
            nonlocal last
            if timed:
                before, last = last, now(device)
                self.parts[name] += last - before

        sampler, size = module.real.sampler, module.options.batch_size
        count = sampler.problems
        problems = torch.arange(count, device=device) if module.domain.label_weights else None
        labels = None if problems is None else problems.repeat_interleave(size // count)
        with torch.autocast(device.type, self.dtype, enabled=self.dtype is not None):
            rows = sampler.train[torch.randint(len(sampler.train), (count * sampler.each,))]
            real = module.real.features(rows, Ranks())
            lap("real features")
            samples = generate(self.generator, torch.randn(size, self.generator.latent_dim, device=device), labels)
            lap("generator")
            particles = module.space(samples)
            lap("encoders")
            loss = self.objective(dict(enumerate(particles)), real, problems, noise=0.05)
            lap("head")
        self.optimizer.zero_grad()
        loss.backward()
        lap("backward pass")
        torch.nn.utils.clip_grad_norm_(self.generator.parameters(), 1.0)
        self.optimizer.step()
        module.optimiser.update_ema(self.ema, self.generator, 0.99)
        lap("optimiser and average")


class Alternate(lightning.Callback):
    """After every block of Lightning's steps, times a block of bare ones, so that both meet the same machine."""

    def __init__(self, block: int) -> None:
        self.block, self.ours, self.theirs = block, [], []

    def on_train_start(self, trainer: lightning.Trainer, module: FlowModule) -> None:
        self.bare, self.since = Bare(module, trainer.precision), now(module.device)

    def on_train_batch_end(self, trainer: lightning.Trainer, module: FlowModule, *args: object) -> None:
        if trainer.global_step % self.block:
            return
        start = now(module.device)
        self.ours.append((start - self.since) / self.block)
        for _ in range(self.block):
            self.bare.step()
        self.theirs.append((now(module.device) - start) / self.block)
        if len(self.ours) == 6:
            trainer.should_stop = True
            for _ in range(self.block):
                self.bare.step(timed=True)
        self.since = now(module.device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", default="ring")
    parser.add_argument("--precisions", nargs="+", choices=["auto", *PRECISIONS], default=["32-true"])
    parser.add_argument("--block", type=int, default=40, help="steps in each of the 6 timed blocks")
    args, settings = parser.parse_known_args()
    for precision in args.precisions:
        clock = Alternate(args.block)
        trainer = {"precision": precision, "callbacks": [clock]}
        train_row(args.data, settings, steps=10**6, report_every=10**6, cuda_graph=True, trainer=trainer)
        ours, bare = (1e3 * statistics.median(times[1:]) for times in (clock.ours, clock.theirs))
        print(f"{precision}: {ours:.1f} ms a step, bare loop {bare:.1f} ms, so {bare / ours:.0%} of its speed")
        total = sum(clock.bare.parts.values())
        print(
            "  " + ", ".join(f"{name} {seconds / total:.0%}" for name, seconds in clock.bare.parts.items()), flush=True
        )


if __name__ == "__main__":
    main()
