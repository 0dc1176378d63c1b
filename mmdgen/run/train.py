"""Training a generator, or resuming its run."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lightning
import torch
from safetensors.torch import load_file

from mmdgen.data import DataModule
from mmdgen.data.sources import Source
from mmdgen.display import open_display
from mmdgen.errors import InputError, Interrupted, TrainingError
from mmdgen.files import as_command, is_private
from mmdgen.formats import model_file
from mmdgen.metrics.copies import CopyFinder
from mmdgen.nets import Model
from mmdgen.resources import is_users_path
from mmdgen.run import budget, trainers, verdicts
from mmdgen.run.assembly import assemble
from mmdgen.run.card import warnings_about
from mmdgen.run.guard import Guard
from mmdgen.run.monitor import Monitor, Scorer
from mmdgen.run.plan import Plan, make_plan
from mmdgen.run.process import Signals, borrowed_process
from mmdgen.run.saving import Checkpoints, Saver
from mmdgen.training import FlowModule

_SLACK = 0.03  # of a time budget


def train(data: "Source | None" = None, *, progress: bool = True, **settings: Any) -> Model:
    """Train a generator as ``mmdgen train`` does, with the same presets and run folder. The same call resumes.

    Args:
        data: A data set's name, a path, an array, a tensor or a `DataModule`.
        progress: Show how it is going: as a bar, as lines, or in a notebook with the latest samples.
        settings: Any of ``docs/settings.md``, and ``config`` for a preset or a file. A class may be given
            as an object, of which training then uses a copy.

    Returns:
        The exported model, as `mmdgen.load` gives it.

    Raises:
        InputError: The data, a setting or the run folder cannot be used.
        TrainingError: The run diverged or collapsed, or copied its data from the start.
        Interrupted: A signal stopped it. This is a `KeyboardInterrupt`.
    """
    return run_training({"data": data, **settings}, progress=progress)


def run_training(settings: Mapping[str, Any], started: float | None = None, progress: bool = True) -> Model:
    """`train`, with a time budget that counts from ``started`` on `time.monotonic`, or else from its turn."""
    signals = Signals()
    with borrowed_process(), signals.caught():
        started = time.monotonic() if started is None else started
        plan = make_plan(settings)
        plan.check_folder()
        model = _Run(plan, signals, progress).complete(started)
    if signals.received:  # too late to stop this run, but the caller must not go on to the next
        raise Interrupted(signals.received, "after the run had finished")
    return model


class _Run:
    """The parts of a run, all checked before anything is written."""

    def __init__(self, plan: Plan, signals: Signals, progress: bool) -> None:
        self.plan, self.folder, self.plain = plan, plan.folder, plan.settings.plain
        self.data, self.module, self.chosen = assemble(plan)
        self.correction: budget.Correction | None = None
        self.checkpoints = Checkpoints(plan.checkpoint)
        self.logger = trainers.build_logger(self.chosen.trainer, self.folder)
        self.trainer = self._trainer(budget.ENDLESS, self.chosen.trainer.callbacks)
        self.display = open_display(progress and self.trainer.is_global_zero)
        scorer = _scorer(self.chosen.score_network, self.data, self.module)
        self.guard = Guard(CopyFinder(self.data), self.chosen.allow_copies)
        self.monitor = Monitor(self.folder, self.plain, self.display, self.guard, scorer)
        self.saver = Saver(self.folder, self.chosen.save_every_seconds, self.data.digests(), signals, self.guard)

    def complete(self, started: float) -> Model:
        done, say = self.plan.steps_done, self.display.say
        with self.folder.locked(self._has_private_data()) if self.trainer.is_global_zero else contextlib.nullcontext():
            if self.trainer.is_global_zero and self.folder.config.exists():
                self.folder.protect()
            devices = trainers.describe_devices(self.trainer)
            say(f"{self.plan.name}: {self.data.summary()}; preset {self.plain['preset']}; {devices}")
            say(*self.data.samples.notes, *([f"resuming from step {done}"] if done else []))
            if self.plain["steps"] is None:
                self.plain["steps"] = self._steps_until(started + 60 * self.plain["minutes"])
                say(f"{self.plain['steps']:,} steps fit the budget of {self.plain['minutes']:g} min")
            if done < self.plain["steps"]:
                step = self._train()
            else:
                say("the run has already finished; more --steps or --minutes extend it")
                step = self._recall()
            exported, verdict = self._export(step)  # it may have been killed between its last save and its export
        if self.saver.signal:
            stop = Interrupted(self.saver.signal, f"and saved at step {step}; repeat the command to resume")
            say(f"{stop}; {verdict}")
            raise stop
        if message := self.monitor.history and verdicts.collapse(self.monitor.history[-1]):
            raise TrainingError(message)
        if not exported:
            raise TrainingError(f"{verdict}. Give it more data, or --allow_copies true.")
        say(*(f"warning: {each}" for each in warnings_about(self.module.model)), self._closing_line(verdict))
        self.trainer.strategy.barrier()
        return model_file.load(self.folder.generator, self._own_generator())

    def _trainer(self, steps: int, callbacks: list, logger: Any = False) -> lightning.Trainer:
        parts = self.chosen.trainer, self.plan.device, self.folder, self.checkpoints
        kind = self.data.domain.is_images, bool(self.module.space.pretrained_names)
        precision = trainers.choose_precision(self.chosen.trainer.precision, self.plan.device, *kind)
        options = {"max_steps": steps, "callbacks": list(callbacks), "logger": logger, "precision": precision}
        return trainers.build_trainer(*parts, **options)

    def _steps_until(self, deadline: float) -> int:
        rehearsal = budget.Rehearsal(deadline, self.monitor)
        self._fit(self._trainer(budget.ENDLESS, [rehearsal]))
        slack = _SLACK * 60 * self.plain["minutes"]
        self.correction = budget.Correction(rehearsal.last_step_by, slack, self._store_steps)
        return rehearsal.steps

    def _store_steps(self, steps: int) -> None:
        self.plain["steps"] = steps
        self.display.say(f"at this pace, {steps:,} steps fit")
        if self.trainer.is_global_zero:
            self.folder.write_config(self.plain)
        self.saver.save(self.trainer, self.module, final=False)

    def _train(self) -> int:
        callbacks = [*self.chosen.trainer.callbacks, self.guard, self.monitor, self.correction, self.saver]
        self.trainer = self._trainer(self.plain["steps"], [each for each in callbacks if each], self.logger)
        self._fit(self.trainer)
        step = self.trainer.global_step
        if step < self.plain["steps"] and not self.saver.signal:
            self.display.say(f"a callback stopped training at step {step} of {self.plain['steps']}")
        if not self.folder.config.exists() and self.trainer.is_global_zero:  # it was stopped before its first step
            self.folder.write_config(self.plain)
        return step

    def _fit(self, trainer: lightning.Trainer) -> None:
        try:
            trainer.fit(self.module, self.data, ckpt_path=self.folder.checkpoint if self.plan.checkpoint else None)
        except torch.OutOfMemoryError:
            raise TrainingError(
                f"the GPU ran out of memory. Lower --batch_size (now {self.module.batch_size}) and --real_batch_size "
                f"(now {self.data.batch_size}), or set --feature_cache_mb 0."
            ) from None

    def _recall(self) -> int:
        """Take up what a finished run had found."""
        assert self.plan.checkpoint is not None
        for callback in (self.monitor, self.guard):
            if state := self.plan.checkpoint["callbacks"].get(callback.state_key):
                callback.load_state_dict(state)
        return self.plan.steps_done

    def _export(self, step: int) -> tuple[bool, str]:
        """Write the model that may be shared. Returns whether there is one, and what was found about copies."""
        guard = self.guard
        finding = guard.latest if guard.checked_step == step and guard.latest else guard.examine(self.module)
        if finding.is_copying and step == self.plan.steps_done and self._has_exported_as_it_is():
            guard.allow_copies = True  # an earlier call did, and nothing has been trained since
        model = guard.model(self.module, finding)
        if self.trainer.is_global_zero:
            self.saver.export(model)
        return model is not None, guard.verdict(finding)

    def _has_exported_as_it_is(self) -> bool:
        """Whether the folder's model is the averaged generator."""
        if not self.folder.generator.is_file():
            return False
        exported, own = load_file(self.folder.generator), self.module.averaged.state_dict()
        return exported.keys() == own.keys() and all(torch.equal(exported[key], own[key].cpu()) for key in own)

    def _has_private_data(self) -> bool:
        source = self.plain["data"]
        return isinstance(source, str) and is_users_path(source) and is_private(Path(source).expanduser())

    def _own_generator(self) -> model_file.Generator:
        return None if model_file.is_built_in(self.module.averaged) else self.module.averaged.cpu().requires_grad_()

    def _closing_line(self, verdict: str) -> str:
        command = ["mmdgen", "sample", str(self.folder.path)]
        if not model_file.is_built_in(self.module.averaged):
            command += ["--generator", model_file.describe(self.module.model)["generator"]["class"]]
        files = f"pictures are in {self.folder.samples} and the model is {self.folder.generator}"
        return f"{files}; {verdict}; sample it with: {as_command(*command)}"


def _scorer(network: str | None, data: DataModule, module: FlowModule) -> Scorer | None:
    if network is None:
        return None
    from mmdgen.metrics.networks import load_network  # slow to import, and most runs do without
    from mmdgen.metrics.reports import ImageScorer

    if not data.domain.is_images:
        raise InputError("score_network is for images. Points are scored by the held-out MMD².")
    scorer = ImageScorer(load_network(network), data.configured(flips=False))
    scorer.check(Model(module.averaged, data.domain, sorted(module.trained_on)))
    return scorer.for_logging
