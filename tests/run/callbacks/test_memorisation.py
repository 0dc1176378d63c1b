from pathlib import Path

import lightning
import numpy as np
import pytest
from support.callbacks import Interrupt
from support.copiers import Shelf, as_bytes, clothes

import mmdgen

pytestmark = pytest.mark.usefixtures("workdir")


def test_a_run_says_when_it_could_not_have_seen_any_copying(capsys):
    mmdgen.train(np.random.default_rng(0).integers(3, size=(500, 2)), steps=1)
    assert "fresh rows would repeat these too, so no copying could have shown" in capsys.readouterr().out


def test_a_model_that_was_allowed_to_copy_says_so_and_is_never_removed():
    real = clothes(40, seed=1)

    def train(steps, **settings):
        return mmdgen.train(as_bytes(real), generator=Shelf(real, real), steps=steps, out="run", **settings)

    train(2, allow_copies=True)
    card = Path("run/README.md")
    card.write_text(card.read_text() + "My own words.\n")
    assert "this model copies its training data" in card.read_text()
    assert train(2).copies
    with pytest.raises(mmdgen.TrainingError, match="no model was exported"):
        train(3)
    assert mmdgen.load("run", Shelf(real, real)).copies
    assert card.read_text().count("copies its training data") == card.read_text().count("My own words.") == 1


class StartsCopying(lightning.Callback):
    def on_train_batch_start(self, trainer, module, *args):
        module.generator.leaks.fill_(trainer.global_step >= 12)


def test_a_run_exports_the_last_model_that_did_not_copy_and_says_so(monkeypatch, capsys):
    def train(out, *callbacks, **settings):
        trainer = {"callbacks": [StartsCopying(), *callbacks]}
        model = mmdgen.train(as_bytes(real), generator=shelf, steps=25, out=out, trainer=trainer, **settings)
        return bool(model.generator.leaks.item()), capsys.readouterr().out.splitlines()[-1]

    monkeypatch.setattr("mmdgen.run.callbacks.memorisation._SOONEST", 5)
    real = clothes(40, seed=1)
    shelf = Shelf(clothes(256, seed=2), real)
    with pytest.raises(mmdgen.Interrupted):
        train("run", Interrupt(13))  # between two checks
    assert not mmdgen.load("run", shelf).generator.leaks
    for _ in ("resumed", "finished"):
        leaks, last_line = train("run")
        assert not leaks
        assert (
            "came to copy the data (256 of 256 samples were near copies), so the model is that of step 10" in last_line
        )
    leaks, last_line = train("run", allow_copies=True)
    assert leaks
    assert "COPIES the data" in last_line
    exported = Path("run/generator.safetensors").read_bytes()
    assert "COPIES the data" in train("run")[1]
    assert Path("run/generator.safetensors").read_bytes() == exported


def test_a_generator_that_always_copies_is_not_exported():
    real = clothes(40, seed=1)
    with pytest.raises(mmdgen.TrainingError, match="no model was exported"):
        mmdgen.train(as_bytes(real), generator=Shelf(real, real), steps=2, out="run", save_every_seconds=0)
    assert not Path("run/generator.safetensors").exists()
    with pytest.raises(mmdgen.InputError, match="copies the data"):
        mmdgen.load("run", Shelf(real, real))
