"""The base class of generators, and the functions through which any plain module can serve as one."""

import abc
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError, require_positive

if TYPE_CHECKING:
    from mmdgen.dataset import Dataset

MAX_DEPTH = 64
"""The most layers or residual blocks that a built-in generator may have."""


Label = int | str | list[int | str] | list[str] | Tensor | None
"""A class by name or number; a list of those, which take turns; or a tensor with a class number for each sample, in
which -1 means any class."""


class Inputs(NamedTuple):
    """The arguments of `Model.decode` for one batch of samples."""

    latents: Tensor
    label: Label
    condition: Tensor | None


class Generator(nn.Module):
    """A network that maps standard normal latents ``(n, latent_dim)``, and labels ``(n,)`` if it has any, to samples.

    Any module with an attribute ``latent_dim`` can be trained. Subclass this one to use the hooks below.
    Avoid batch normalisation, which makes a sample depend on the rest of its batch.

    Attributes:
        latent_dim: The width of the input.
        code_dim: How many of the first latents decide a sample's content, if the rest only add fine noise.
            Truncation and the paired start act on these alone.
        init_args: The constructor's arguments, as JSON values. A model file stores them to build the network again.
        blends_labels: Whether ``labels`` may also be rows of weights ``(n, labels)``, for a smooth walk between them.
        offset_dim: How many more numbers such a row may end with, which shift an early feature map. Projection uses
            them to reach pictures that no latent gives.
        stores_statistics: Whether `initialise` keeps statistics of each label's real samples among the weights.
    """

    latent_dim: int
    code_dim: int | None = None
    init_args: dict[str, Any]
    blends_labels = False
    offset_dim = 0
    stores_statistics = False

    @classmethod
    def most_labels(cls, rows: int) -> float:
        """Return the most clusters that a data set of this many rows may be split into. By default, no limit."""
        return float("inf")

    @classmethod
    def arguments_for(cls, data: "Dataset", given: dict[str, Any]) -> dict[str, Any]:
        """Return any arguments of the constructor that come from the data. ``given`` are the user's other ones."""
        return {}

    def notes(self, data: "Dataset") -> list[str]:
        """Return lines for the start of a run, which tell the user what the generator has found in the data."""
        return []

    def check_trainable(self, data: "Dataset") -> None:
        """Raise an `InputError` if this trained generator could not be trained further on some other data."""

    def initialise(self, samples: Tensor, label: int) -> None:
        """Set starting weights from one label's real samples, in network units. Called if ``stores_statistics``."""

    def grow(self, factor: int) -> "Generator | None":
        """Return a generator of samples ``factor`` times as large that starts from this one, or None if it cannot."""
        return None


class FactorGenerator(Generator, abc.ABC):
    """A generator whose first layer is a mean and some factors for each label, over the *layouts* of samples.

    A new run fits them to the data before its first step. It also clusters by layouts, and in its paired start gives
    each real sample the code that comes nearest to its own layout.
    """

    @abc.abstractmethod
    def layout_finder(self, samples: Tensor, maps: list[Tensor]) -> Callable[[Tensor, list[Tensor]], Tensor]:
        """Given real samples and their `Encoder.maps`, return a function from such inputs to layouts ``(n, d)``."""

    @abc.abstractmethod
    def fit_label(self, label: int, layouts: Tensor, different: int) -> Callable[[Tensor], Tensor]:
        """Fit a label to the ``layouts`` of so many ``different`` samples, and return a function from layouts to codes.

        A code may be shorter than `code_dim`, if the label has fewer factors.
        """


class Problems(NamedTuple):
    """The two-sample problems of some real pairs, in the form that `mmdgen.ConditionalFlow` takes."""

    x: Tensor  # (..., n, d): particles, of which the two halves are independent draws
    y: Tensor  # (..., 1, d): the real sample, or the part of it that the particles stand for
    weights: Tensor  # (..., n)
    log_density: Tensor  # (...): of ``y``, under the law of the particles


class ConditionalGenerator(Generator):
    """A generator for data with conditions that makes its own weighted particles for each real pair.

    A run gives its constructor ``conditions``: how many of its first latents hold the encoded condition.

    Attributes:
        problems_per_pair: A step takes ``batch_size`` divided by this many pairs, so that wide samples cost no more.
    """

    problems_per_pair = 1

    def fit_pairs(self, samples: Tensor, conditions: Tensor, labels: Tensor | None) -> None:
        """Set starting weights from training samples in network units, with their encoded conditions and classes."""

    def keep_within(self, limits: Tensor) -> None:
        """Take note of the data's `Codec.limits`, beyond which an output would be clipped."""

    def problems(self, samples: Tensor, conditions: Tensor, labels: Tensor | None) -> Problems:
        """Return particles for each real pair of a batch, which is given as for `fit_pairs`."""
        raise NotImplementedError(f"{type(self).__name__} must define problems().")


class WeightedProblems(NamedTuple):
    """Two-sample problems whose particles have fixed places, in the form that `mmdgen.heads.Discrete` takes."""

    places: Tensor  # (sets, k, d)
    parts: Tensor | None  # (sets, k): a kernel compares places with the same number. None if it compares none
    weights: Tensor  # (sets, rows, k): the particles'
    real: Tensor  # (sets, rows, k): the weights that stand for the real row


class WeightedGenerator(Generator, abc.ABC):
    """A generator that draws each part of a sample from particles with fixed places, and learns their weights.

    Its output is in the data's units, so its modality's `Model` must not decode it.
    """

    @abc.abstractmethod
    def examples(self, values: Tensor, labels: Tensor | None) -> tuple[Tensor, ...]:
        """Convert real samples in the data's units to the tensors, with a row for each, that the other methods take."""

    @abc.abstractmethod
    def start(self, examples: tuple[Tensor, ...], held_out: tuple[Tensor, ...], is_new: bool) -> None:
        """Get ready for a run: if ``is_new``, set starting weights; otherwise score the kept ones on ``held_out``."""

    @abc.abstractmethod
    def problems(self, examples: tuple[Tensor, ...]) -> list[WeightedProblems]:
        """Return a two-sample problem for each part of each example."""

    @abc.abstractmethod
    def scores(self, examples: tuple[Tensor, ...]) -> Tensor:
        """Return a proper score of each part on some examples. Lower is better."""

    @abc.abstractmethod
    def keep(self, running: "WeightedGenerator", scores: Tensor) -> None:
        """From now on, sample with the weights of ``running`` those parts whose held-out ``scores`` are its best."""

    def finish(self, examples: tuple[Tensor, ...]) -> None:
        """Make any last adjustment to the kept weights, from some training examples, after a run's last step."""

    def rows_a_step(self, batch_size: int) -> int:
        """Return how many examples a step takes."""
        return batch_size


def latent_dim_of(generator: nn.Module) -> int:
    """Return a generator's ``latent_dim``, or the input width of the `nn.Linear` that starts an `nn.Sequential`."""
    first = generator[0] if isinstance(generator, nn.Sequential) else None
    size = getattr(generator, "latent_dim", getattr(first, "in_features", None))
    if not isinstance(size, int):
        raise InputError(f"{type(generator).__name__} needs an attribute latent_dim: the width of its input.")
    return size


def code_dim_of(generator: nn.Module) -> int:
    """Return a generator's `Generator.code_dim`, or else the number of all its latents."""
    return getattr(generator, "code_dim", None) or latent_dim_of(generator)


def generate(generator: nn.Module, latents: Tensor, labels: Tensor | None) -> Tensor:
    """Call a generator, with labels only if there are any. They may be rows of weights ``(n, labels)``."""
    if labels is None:
        return generator(latents)
    if not labels.is_floating_point() or getattr(generator, "blends_labels", False):
        return generator(latents, labels)
    shares, heaviest = labels.topk(min(2, labels.shape[1]))  # it cannot blend them, so its outputs are faded instead
    outputs = torch.stack([generator(latents, each) for each in heaviest.unbind(1)], dim=-1)
    return torch.einsum("n...k,nk->n...", outputs, (shares / shares.sum(1, keepdim=True)).to(outputs))


def trial_inputs(generator: nn.Module, count: int, label: int | None) -> tuple[Tensor, Tensor | None]:
    """Draw ``count`` latents on the generator's device, each with the same ``label``, to try the generator out."""
    latents = torch.randn(count, latent_dim_of(generator), device=next(generator.parameters()).device)
    return latents, None if label is None else torch.full((count,), label, device=latents.device)


def with_labels(x: Tensor, classes: nn.Embedding | None, labels: Tensor | None) -> Tensor:
    """Add each label's embedding to ``x``. Labels that are rows of weights ``(n, labels)`` mix the embeddings."""
    if (labels is None) != (classes is None):
        raise InputError("the generator's num_classes must be the number of the data's labels, or 0 if it has none.")
    if classes is None or labels is None:
        return x
    return x + (labels[:, : len(classes.weight)] @ classes.weight if labels.is_floating_point() else classes(labels))


def offsets_in(labels: Tensor | None, count: int) -> Tensor | None:
    """Return the numbers that follow the weights of ``count`` labels in each row, if there are any."""
    return labels[:, count:] if labels is not None and labels.ndim == 2 and labels.shape[1] > count else None


class Trunk(nn.Module):
    """Fully connected ReLU layers. Each label adds a bias of its own to the first."""

    def __init__(self, latent_dim: int, width: int, depth: int, num_classes: int) -> None:
        super().__init__()
        require_positive(latent_dim=latent_dim, width=width, depth=depth)
        if depth > MAX_DEPTH:
            raise InputError(f"a depth of {depth} is past the limit of {MAX_DEPTH}.")
        layers = [nn.Linear(a, b) for a, b in pairwise([latent_dim, *[width] * depth])]
        for layer in layers:  # wide at the start: a generator that starts inside the data drops far modes
            nn.init.kaiming_normal_(layer.weight)
        self.layers = nn.ModuleList(layers)
        self.classes = nn.Embedding(num_classes, width) if num_classes else None

    def forward(self, x: Tensor, labels: Tensor | None) -> Tensor:
        for i, layer in enumerate(self.layers):
            x = (layer(x) if i else with_labels(layer(x), self.classes, labels)).relu()
        return x
