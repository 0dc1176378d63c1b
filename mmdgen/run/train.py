"""Training a generator, or resuming its run."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
import torch
from safetensors.torch import load_file

from mmdgen.data.module import PreparedData
from mmdgen.data.sources import Source
from mmdgen.display import open_display
from mmdgen.errors import Interrupted, TrainingError
from mmdgen.files import as_command, is_private
from mmdgen.formats import model_file
from mmdgen.importing import import_path, is_ours
from mmdgen.model import Model
from mmdgen.resources import is_users_path
from mmdgen.run import trainers
from mmdgen.run.assembly import assemble
from mmdgen.run.callbacks import budget, verdicts
from mmdgen.run.callbacks.memorisation import MemorisationCheck
from mmdgen.run.callbacks.monitor import Monitor
from mmdgen.run.callbacks.saving import Checkpoints, Saver
from mmdgen.run.plan import Plan, make_plan
from mmdgen.run.process import Signals, borrowed_process

_SLACK = 0.03  # of a time budget


def train(data: "Source | None" = None, *, progress: bool = True, **settings: Any) -> Model:
    """Train a generator as ``mmdgen train`` does, with the same presets and run folder. The same call resumes.

    Args:
        data: A data set's name, a path, an array, a tensor, a pair of them, a DataFrame or a `DataModule`.
        progress: Show how it is going: as a bar, as lines, or in a notebook with the latest samples.
        settings: Any setting of the manual, such as ``steps`` or ``minutes``, and ``config`` for a preset or a file.
            Where a setting names a class, an object may be given instead. Training uses a copy of it.

    Returns:
        The exported model, as `mmdgen.load` gives it.

    Raises:
        InputError: The data, a setting or the run folder cannot be used.
        TrainingError: The run diverged or collapsed, or copied its data from the start.
        Interrupted: A signal stopped it. This is a `KeyboardInterrupt`.
    """
    return run_training({"data": data, **settings}, progress=progress)


def run_training(settings: Mapping[str, Any], started: float | None = None, progress: bool = True) -> Model:
    """Do what `train` does. A time budget counts from ``started`` on `time.monotonic`, or else from now."""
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
    """The parts of a run, which are all built and checked before anything is written."""

    def __init__(self, plan: Plan, signals: Signals, progress: bool) -> None:
        self.plan, self.folder = plan, plan.folder
        self.settings, self.data, digests, self.module = assemble(plan)
        settings, domain = self.settings, self.data.domain
        self.prepared = PreparedData(self.data, settings)
        self.correction: budget.Correction | None = None
        self.checkpoints = Checkpoints(plan.checkpoint)
        self.logger = trainers.build_logger(settings.trainer, self.folder)
        self.trainer = self._trainer(budget.ENDLESS, settings.trainer.callbacks)
        self.display = open_display(progress and self.trainer.is_global_zero)
        untrained, network = (
            Model(self.module.ema_generator, domain, list(self.module.trained_on)),
            settings.score_network,
        )
        scorer = None if network is None else domain.modality.network_scorer(network, untrained, self.data)
        self.check = MemorisationCheck(domain.modality.copy_finder(self.data), settings.allow_copies)
        self.monitor = Monitor(self.folder, self._config, settings.report_every, self.display, self.check, scorer)
        self.saver = Saver(self.folder, settings.save_every_seconds, digests, signals, self.check)

    def complete(self, started: float) -> Model:
        """Train for the steps that are left, export the model, and return it."""
        done, say = self.plan.steps_done, self.display.say
        with self.folder.locked(self._has_private_data()) if self.trainer.is_global_zero else contextlib.nullcontext():
            if self.trainer.is_global_zero and self.folder.config.exists():
                self.folder.protect()
            devices = trainers.describe_devices(self.trainer)
            say(f"{self.plan.name}: {self.data.summary()}; preset {self.plan.config.plain['preset']}; {devices}")
            say(*self.data.samples.notes, *([f"resuming from step {done}"] if done else []))
            if done < (steps := self.settings.steps or self._steps_in_budget(started)):
                step = self._train(steps)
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
        say(*self.monitor.calibration(self.module))
        say(*(f"warning: {each}" for each in self.module.model.warnings()), self._closing_line(verdict))
        self.trainer.strategy.barrier()
        own = (
            None
            if model_file.is_built_in(self.module.ema_generator)
            else self.module.ema_generator.cpu().requires_grad_()
        )
        return model_file.load(self.folder.generator, own, self.data.domain.modality)

    def _config(self) -> dict[str, Any]:
        return self.plan.config.written(self.settings)

    def _trainer(self, steps: int, callbacks: list, logger: Any = False) -> lightning.Trainer:
        chosen, device = self.settings.trainer, self.plan.device
        networks = self.data.domain.modality.suits_16_bits, bool(self.module.space.pretrained_names)
        precision = trainers.choose_precision(chosen.precision, device, *networks)
        options = {"max_steps": steps, "callbacks": list(callbacks), "logger": logger, "precision": precision}
        return trainers.build_trainer(chosen, device, self.folder, self.checkpoints, **options)

    def _steps_in_budget(self, started: float) -> int:
        """Time a rehearsal, and make the number of steps that fit in ``minutes`` the run's total."""
        minutes = self.settings.minutes
        assert minutes
        rehearsal = budget.Rehearsal(started + 60 * minutes, self.monitor)
        self._fit(self._trainer(budget.ENDLESS, [rehearsal]))
        self.correction = budget.Correction(rehearsal.last_step_by, _SLACK * 60 * minutes, self._store_steps)
        self.settings = replace(self.settings, steps=rehearsal.steps)
        self.display.say(f"{rehearsal.steps:,} steps fit the budget of {minutes:g} min")
        return rehearsal.steps

    def _store_steps(self, steps: int) -> None:
        self.settings = replace(self.settings, steps=steps)
        self.display.say(f"at this pace, {steps:,} steps fit")
        if self.trainer.is_global_zero:
            self.folder.write_config(self._config())
        self.saver.save(self.trainer, self.module, final=False)

    def _train(self, steps: int) -> int:
        """Train up to a total of ``steps``, and return the step at which training ended."""
        callbacks = [*self.settings.trainer.callbacks, self.check, self.monitor, self.correction, self.saver]
        self.trainer = self._trainer(steps, [each for each in callbacks if each], self.logger)
        self._fit(self.trainer)
        step = self.trainer.global_step
        if step < self.trainer.max_steps and not self.saver.signal:
            self.display.say(f"a callback stopped training at step {step} of {self.trainer.max_steps}")
        if not self.folder.config.exists() and self.trainer.is_global_zero:  # it was stopped before its first step
            self.folder.write_config(self._config())
        return step

    def _fit(self, trainer: lightning.Trainer) -> None:
        try:
            trainer.fit(self.module, self.prepared, ckpt_path=self.folder.checkpoint if self.plan.checkpoint else None)
        except torch.OutOfMemoryError:
            raise TrainingError(
                f"the GPU ran out of memory. Lower --batch_size (now {self.settings.batch_size}) and --real_batch_size "
                f"(now {self.settings.real_batch_size}), or set --feature_cache_mb 0."
            ) from None

    def _recall(self) -> int:
        """Restore a finished run's reports and its last check for copies, and return its step."""
        assert self.plan.checkpoint is not None
        for callback in (self.monitor, self.check):
            if state := self.plan.checkpoint["callbacks"].get(callback.state_key):
                callback.load_state_dict(state)
        return self.plan.steps_done

    def _export(self, step: int) -> tuple[bool, str]:
        """Write the model that may be shared. Returns whether there is one, and what was found about copies."""
        check = self.check
        finding = check.latest if check.checked_step == step and check.latest else check.examine(self.module)
        if finding.is_copying and step == self.plan.steps_done and self._has_exported_as_it_is():
            check.allow_copies = True  # an earlier call did, and nothing has been trained since
        model = check.model(self.module, finding)
        if self.trainer.is_global_zero:
            self.saver.export(model)
        return model is not None, check.verdict(finding)

    def _has_exported_as_it_is(self) -> bool:
        """Return whether the folder's model has the present weights of the moving average."""
        if not self.folder.generator.is_file():
            return False
        exported, own = load_file(self.folder.generator), self.module.ema_generator.state_dict()
        return exported.keys() == own.keys() and all(torch.equal(exported[key], own[key].cpu()) for key in own)

    def _has_private_data(self) -> bool:
        source = self.plan.config.plain["data"]
        return isinstance(source, str) and is_users_path(source) and is_private(Path(source).expanduser())

    def _closing_line(self, verdict: str) -> str:
        command, modality = ["mmdgen", "sample", str(self.folder.path)], type(self.data.domain.modality)
        if not model_file.is_built_in(self.module.ema_generator):
            command += ["--generator", import_path(type(self.module.ema_generator))]
        if not is_ours(modality):
            command += ["--modality", import_path(modality)]
        files = f"pictures are in {self.folder.samples} and the model is {self.folder.generator}"
        return f"{files}; {verdict}; sample it with: {as_command(*command)}"
