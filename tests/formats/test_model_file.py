import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from support import domains
from support.paths import STORED

import mmdgen
from mmdgen import InputError, load
from mmdgen.formats import model_file
from mmdgen.nets import GrainNet, Model, TableNet
from mmdgen.resources import shipped

pytestmark = pytest.mark.usefixtures("workdir")


CURRENT, OLDER = (STORED / version / "visits/generator.safetensors" for version in ("v4", "v2"))


def stored_header(file=CURRENT):
    with safetensors.safe_open(file, "pt") as opened:
        return json.loads(opened.metadata()["mmdgen"])


def with_header(text, file=CURRENT):
    safetensors.torch.save_file(safetensors.torch.load_file(file), "m.safetensors", {"mmdgen": text})
    return "m.safetensors"


def with_value(path, value, file=CURRENT):
    header = part = stored_header(file)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return with_header(json.dumps(header), file)


@pytest.mark.parametrize(
    "path, value, cause",
    [
        (("domain", "codec", "marginals", 2, "decimals"), 10**6, "decimals is past the limit"),
        (("domain", "codec", "fields", 1, "levels"), [], "has no levels"),
        (("domain", "codec", "fields", 1, "levels"), ["A"], "too few or many levels"),
        (("domain", "codec", "fields", 3, "dtype"), "float99", "cannot have the dtype 'float99'"),
        (("domain", "codec", "fields", 0, "levels"), ["x"], "lacks the levels of the classes"),
        (("domain", "codec", "dtype"), "U5", "dtype"),
    ],
)
def test_a_models_header_with_a_wrong_value(path, value, cause):
    with pytest.raises(InputError, match=cause):
        load(with_value(path, value))


@pytest.mark.parametrize("depth", [100, 100_000])
def test_a_models_header_that_is_too_deep(depth):
    text = json.dumps(stored_header() | {"encoders": "here"}).replace('"here"', "[" * depth + "]" * depth)
    with pytest.raises(InputError, match="nested more than"):
        load(with_header(text))


def paths_in(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value[:7]) if isinstance(value, list) else ()
    return [path, *(found for key, item in inner for found in paths_in(item, (*path, key)))]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(
        [
            (file, path)
            for file in (CURRENT, OLDER)
            for path in paths_in(stored_header(file))
            if path and not isinstance(path[-1], int)
        ]
    ),
    st.sampled_from([None, -1, 0, 1.5, 10**400, True, "x", "", [], [[]], ["x"], [None], [-1], {}]),
)
def test_any_header_is_refused_or_samples(place, value):
    try:
        model = load(with_value(place[1], value, place[0]))
        rows = getattr(model, model.sampling_method)(20, seed=0)
    except InputError:
        return
    assert len(rows) == 20


@pytest.mark.parametrize("half, tolerance", [(False, 0), (True, 1e-2)])
def test_a_saved_model_gives_the_same_samples_and_can_be_trained(two_class_model, half, tolerance, tmp_path):
    model_file.save(two_class_model, tmp_path / "m.safetensors", half)
    loaded = mmdgen.load(tmp_path / "m.safetensors")
    torch.testing.assert_close(loaded.sample(9, seed=0), two_class_model.sample(9, seed=0), rtol=0, atol=tolerance)
    loaded(torch.randn(4, loaded.latent_dim)).sum().backward()
    assert all(p.grad is not None and p.dtype == torch.float32 for p in loaded.parameters())


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda h: h.update(format_version=99), "format version 99"),
        (lambda h: h.pop("format_version"), "not written by mmdgen"),
        (lambda h: h.pop("domain"), "does not fit"),
        (lambda h: h["domain"]["codec"].update(mean=[]), "contradicts itself"),
        (lambda h: h["domain"].update(label_weights=[0.2] * 5), "contradicts itself"),
        (lambda h: h["generator"].update({"class": "this.Zen"}), "--generator"),
        (lambda h: h["generator"]["args"].update(width=10**6), "past the limit"),
        (lambda h: h["generator"]["args"].update(depth=10**9), "past the limit"),
        (lambda h: h["generator"]["args"].update(width=9), "not what the file holds"),
    ],
)
def test_a_header_that_cannot_be_trusted(two_class_model, change, message, tmp_path):
    change(header := model_file.describe(two_class_model))
    save_file(two_class_model.generator.state_dict(), tmp_path / "m.safetensors", {"mmdgen": json.dumps(header)})
    with pytest.raises(InputError, match=message):
        mmdgen.load(tmp_path / "m.safetensors")
    assert "this" not in sys.modules


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_foreign_and_truncated_files_are_named_and_never_run(two_class_model, tmp_path):
    model_file.save(two_class_model, tmp_path / "cut.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "cut.safetensors").read_bytes()[:-9])
    save_file({"weight": torch.ones(1)}, tmp_path / "other.safetensors")
    torch.save({"state_dict": {}}, tmp_path / "other.ckpt")
    torch.save({"mmdgen": Trap(tmp_path / "ran")}, tmp_path / "trap.ckpt")
    (tmp_path / "bare.ckpt").write_bytes(pickle.dumps(Trap(tmp_path / "ran")))
    expected = {"cut": "truncated", "other": "not written by mmdgen", "trap": "could run code", "bare": "not a PyTorch"}
    for path in list(tmp_path.iterdir()):
        with pytest.raises(InputError, match=expected[path.stem]):
            mmdgen.load(path)
    assert not (tmp_path / "ran").exists()


def test_loading_and_sampling_import_no_library_that_is_slow_to_start(tmp_path):
    images = domains.of_images(8)
    model_file.save(Model(GrainNet([3, 8, 8]), images), tmp_path / "grain.safetensors")
    model_file.save(Model(TableNet(1), domains.of_points("float32", [0], [1])), tmp_path / "table.safetensors")
    script = (
        "import sys, mmdgen\n"
        "for name in sys.argv[1:]: mmdgen.load(name).sample(1)\n"
        "print({'lightning', 'torch._dynamo', 'matplotlib', 'scipy', 'pandas'} & set(sys.modules))"
    )
    names = [*shipped("checkpoints", ".safetensors"), *tmp_path.iterdir()]
    assert subprocess.run([sys.executable, "-c", script, *names], capture_output=True, text=True).stdout == "set()\n"
