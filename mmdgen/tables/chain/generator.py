"""`Chain`, the default generator for tables."""

import copy
import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError, counted, require_positive, require_share
from mmdgen.model.generator import MAX_DEPTH, WeightedGenerator, WeightedProblems
from mmdgen.regression import fit_ridge
from mmdgen.tables.chain.drawing import chances_within, locate
from mmdgen.tables.chain.layout import Layout
from mmdgen.tables.chain.network import HEADS, Network
from mmdgen.tables.chain.particles import Particles
from mmdgen.tables.chain.rows import RowsInMaking
from mmdgen.tables.fields import TableSamples, made_fields

if TYPE_CHECKING:
    from mmdgen.dataset import Dataset

_KEPT = 4  # networks, from different steps, among which each column has the one that suits it
_TRIES = 4  # to make a row that keeps every relation
_ROWS_AT_ONCE, _SCORED_AT_ONCE = 4096, 256
_MOST_DROPOUT, _DROPPED_ROWS = 0.2, 2000
_CHEAP_ROWS, _MOST_PASSES = 24_000, 4
_UNSCORED = 1e4
_NAMED = 6  # relations of each kind, at the start of a run
_FITTED_ROWS, _FITTED_INPUTS = 5000, 64
_USUAL_COLUMNS, _FEWEST_ROWS = 16, 32  # a wider table has fewer rows in a step
_MOST_UNFIT = 0.02  # of a new table's rows, for a model that is trained further


class Chain(WeightedGenerator):
    """Makes a table's row one column at a time, and keeps the table's relations.

    Given the columns before it, a column is a set of weighted particles: its levels, or bins of its values. One of
    its two latents picks a particle, and the other a value within it. So a row is a function of its latents, though
    not a differentiable one.

    Args:
        layout: The particles and the relations, which a run fits to its table.
        num_classes: The number of classes, if the table has a label column.
        width: Units in each hidden layer, a multiple of 4.
        depth: Residual layers.
        bins: About how many bins a column of numbers has.
        dropout: The share of what a column sees that training hides. By default, a run gives a small table more.
    """

    slopes: Tensor
    spreads: Tensor
    kept_scores: Tensor
    sources: Tensor

    def __init__(
        self,
        layout: dict[str, Any],
        num_classes: int = 0,
        width: int = 64,
        depth: int = 2,
        bins: int = 64,
        dropout: float | None = None,
    ) -> None:
        super().__init__()
        require_positive(width=width, depth=depth)
        require_share(dropout=dropout or 0.0)
        if depth > MAX_DEPTH or width % HEADS:
            raise InputError(f"a chain's depth must be at most {MAX_DEPTH}, and its width a multiple of {HEADS}.")
        self.init_args = dict(
            layout=layout, num_classes=num_classes, width=width, depth=depth, bins=bins, dropout=dropout
        )
        with torch.device("cpu"):  # the sizes of the weights depend on these values
            self.layout = Layout.from_header(layout)
            self.layout.prepare()
            self.particles = Particles(self.layout)
        columns, inputs = self.particles.sees.shape
        self.has_label, self.latent_dim = num_classes > 0, 2 * columns
        self.network = Network(self.particles, width, depth, dropout or 0.0)
        self.kept = nn.ModuleList(copy.deepcopy(self.network).requires_grad_(False) for _ in range(_KEPT))
        self.register_buffer("slopes", torch.zeros(columns, inputs + 1))  # of the linear fit; the last is its intercept
        self.register_buffer("spreads", torch.zeros(columns))  # the logarithm of what that fit leaves
        self.register_buffer("kept_scores", torch.full((_KEPT, columns), _UNSCORED))
        self.register_buffer("sources", torch.zeros(columns, dtype=torch.long))  # each column's kept network
        self.source_list = [0] * columns  # the same, in a form that an exported graph can branch on
        self.register_load_state_dict_post_hook(Chain._read_sources)

    @classmethod
    def most_labels(cls, rows: int) -> float:
        return 1

    @classmethod
    def arguments_for(cls, data: "Dataset", given: dict[str, Any]) -> dict[str, Any]:
        from mmdgen.tables.chain.fitting import fit_layout  # imports SciPy, which sampling does without
        from mmdgen.tables.numbered import NumberedTable

        if not isinstance(data.samples, TableSamples) or data.domain.conditions.width:
            raise InputError(
                "Chain is for tables without conditions. Give a DataFrame or a table's file, or another --config."
            )
        if data.samples.labels is not None and not data.domain.classes:
            raise InputError("label_column makes a conditional generator, but conditional is false.")
        if not 4 <= (bins := given.get("bins", 64)) <= 256:
            raise InputError(f"bins must be from 4 to 256, but is {bins}.")
        dropout = (
            min(_MOST_DROPOUT, _DROPPED_ROWS / len(data.partition.train))
            if given.get("dropout") is None
            else given["dropout"]
        )
        return {"layout": fit_layout(NumberedTable.of(data), bins).as_header(), "dropout": dropout}

    def notes(self, data: "Dataset") -> list[str]:
        kinds = self.layout.in_words(made_fields(cast(TableSamples, data.samples).fields))
        shown = [f"relation: {words}" for kind in kinds for words in kind[:_NAMED]]
        more = sum(map(len, kinds)) - len(shown)
        return [*shown, f"and {counted(more, 'more relation')}, which model.relations lists"] if more else shown

    def check_trainable(self, data: "Dataset") -> None:
        from mmdgen.tables.numbered import NumberedTable

        table = NumberedTable.of(data)
        values, problems = torch.from_numpy(table.values), []
        for words, share in zip(
            self.layout.relations.in_words(table.fields), self.layout.relations.broken(values).float().mean(1)
        ):
            problems += [f"{share:.0%} of its rows break the model's relation that {words}"] * bool(share > _MOST_UNFIT)
        for link in self.layout.links:
            (low, *_, high), own = link.binnings[0].values, table.marginals[link.column]
            margin = (high - low) / 4 + link.grid.half
            if own and not link.ranks and own.empty < 1:
                outside = (
                    ((values[:, link.column] < low - margin) | (values[:, link.column] > high + margin)).float().mean()
                )
                if outside > _MOST_UNFIT and (own.values[0] < low - margin or own.values[-1] > high + margin):
                    problems.append(
                        f"{outside:.0%} of column {table.fields[link.column].name!r} lies far outside the model's range"
                    )
        if problems:
            raise InputError(f"the model cannot learn this table: {'; '.join(problems[:5])}. Train a new model.")

    # Training

    def examples(self, values: Tensor, labels: Tensor | None) -> tuple[Tensor, ...]:
        values = values if labels is None else torch.cat([labels[:, None], values], dim=1)
        columns = {link.column: link.grid.snap(values[:, link.column].contiguous()) for link in self.layout.links}
        particles, chances = [], []
        for link in self.layout.links:
            location = locate(link, self.layout, columns)
            within = torch.stack(chances_within(link, location, is_lenient=True), dim=1)
            particles.append(torch.stack(location.particles, dim=1).short())
            chances.append((within / within.amax(1, keepdim=True)).float())
        return torch.cat(particles, dim=1), torch.cat(chances, dim=1)

    def rows_a_step(self, batch_size: int) -> int:
        return min(batch_size, max(_FEWEST_ROWS, batch_size * _USUAL_COLUMNS // len(self.layout.links)))

    @torch.no_grad()
    def start(self, examples: tuple[Tensor, ...], held_out: tuple[Tensor, ...], is_new: bool) -> None:
        if not is_new:
            self.kept_scores.copy_(torch.stack([self._scores(held_out, cast(Network, each)) for each in self.kept]))
            return
        particles = examples[0][:_FITTED_ROWS].long()
        scores = self.particles.scores[particles + self.particles.offsets].cpu()
        standard = torch.nn.functional.normalize(scores - scores.mean(0), dim=0, eps=1e-6)
        for link, place in zip(self.layout.links, self.particles.places):
            own, filled = place.inputs.start, (particles[:, place.inputs.start] < link.binnings[0].size - 1).cpu()
            if link.ranks or not own or filled.sum() < 10 or (target := scores[filled, own, None]).std() < 1e-6:
                continue
            chosen = (standard[:, own] @ standard[:, :own]).abs().topk(min(own, _FITTED_INPUTS)).indices
            slopes, intercept, residuals = fit_ridge(scores[filled][:, chosen], (target - target.mean()) / target.std())
            self.slopes[place.row, chosen], self.slopes[place.row, -1] = slopes[:, 0].to(self.slopes), intercept.item()
            self.spreads[place.row] = residuals.std().clamp(0.01, 1).log().item()

    def problems(self, examples: tuple[Tensor, ...]) -> list[WeightedProblems]:
        return self._problems(examples, self.network)

    @torch.no_grad()
    def finish(self, examples: tuple[Tensor, ...]) -> None:
        """Shift each particle's logit until its mean weight is its share of the rows. Steps leave that a little off."""
        passes = min(_MOST_PASSES, max(1, _CHEAP_ROWS // len(examples[0])))
        for source in sorted(set(self.source_list)) * passes:
            network = cast(Network, self.kept[source])
            chunks = zip(*(part.split(_SCORED_AT_ONCE) for part in examples))
            counts = [
                [torch.stack([p.real.sum(1), p.weights.sum(1)]) for p in self._problems(c, network)] for c in chunks
            ]
            uses = (self.sources == source).split([len(members) for members in self.particles.members])
            for bias, is_used, parts in zip(network.biases, uses, zip(*counts)):
                real, made = torch.stack(parts).sum(0) + 1
                bias += (real / made).log()[:, None] * is_used[:, None, None]

    def _problems(self, examples: tuple[Tensor, ...], network: Network) -> list[WeightedProblems]:
        found = []
        for group, (logits, particles, chances) in zip(self.particles.groups, self._logits(examples, network)):
            weights = logits.softmax(2)
            # A value that lies in several particles is shared among them, by how likely each was to give it.
            shares = (weights.detach().gather(2, particles) + 1e-12) * chances
            real = torch.zeros_like(weights).scatter_add_(2, particles, shares / shares.sum(2, keepdim=True))
            found.append(WeightedProblems(group.ranks, group.binning if group.is_ordered else None, weights, real))
        return found

    def scores(self, examples: tuple[Tensor, ...]) -> Tensor:
        """Return each column's log score: the mean of minus the logarithm of its values' probabilities."""
        return self._scores(examples, self.network)

    @torch.no_grad()
    def keep(self, running: WeightedGenerator, scores: Tensor) -> None:
        """Keep the running network in place of the one that the columns would miss least, if that is not itself.

        It is kept only for the columns in which it is the best so far. It may know the others by heart, and anyone
        with the model's file could read that out.
        """
        assert isinstance(running, Chain)
        is_best = (scores := scores.to(self.kept_scores)) < self.kept_scores.amin(0)
        offered = torch.cat([self.kept_scores, scores.where(is_best, _UNSCORED)[None]])
        totals = [offered[torch.arange(_KEPT + 1) != i].cpu().double().amin(0).sum() for i in range(_KEPT + 1)]
        if is_best.any() and (dropped := int(torch.stack(totals).argmin())) < _KEPT:
            network = cast(Network, self.kept[dropped])
            network.load_state_dict(running.network.state_dict())
            network.forget(self.particles, ~is_best)
            self.kept_scores[dropped] = offered[-1]
        self.sources.copy_(self.kept_scores.argmin(0))
        self._read_sources()
        self.network.load_state_dict(self.kept[statistics.mode(self.source_list)].state_dict())  # for further training

    @torch.no_grad()
    def _scores(self, examples: tuple[Tensor, ...], network: Network) -> Tensor:
        totals = []
        for chunk in zip(*(part.split(_SCORED_AT_ONCE) for part in examples)):
            parts = (
                (logits.softmax(2).gather(2, own) * chances).sum(2)
                for logits, own, chances in self._logits(chunk, network)
            )
            totals.append(torch.cat([-(part + 1e-6).log().sum(1) for part in parts]))
        return torch.stack(totals).sum(0) / len(examples[0])

    def _logits(self, examples: tuple[Tensor, ...], network: Network) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield each group's logits, and the rows' particles and their chances, as ``(columns, n, binnings)``."""
        inputs, chances = examples[0].long().T + self.particles.offsets[:, None], examples[1].T
        means = torch.addmm(self.slopes[:, -1:], self.slopes[:, :-1], self.particles.scores[inputs]).float()
        fit = torch.stack([means, self.spreads[:, None].expand_as(means)], dim=2)
        for group, logits in zip(self.particles.groups, network(self.particles, inputs, fit)):
            yield logits, (inputs[group.inputs] - group.firsts).mT, (chances[group.inputs] * group.is_input).mT

    def _read_sources(self, *_: Any) -> None:
        self.source_list = self.sources.clamp(0, _KEPT - 1).tolist()

    # Sampling

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        """Map latents to rows of float64 numbers on the CPU, in the data's units and without the label."""
        if (labels is None) == self.has_label:
            raise InputError(
                "the generator's num_classes must be the number of the data's labels, or 0 if it has none."
            )
        latents, labels = latents.detach().float().cpu(), None if labels is None else labels.cpu()
        rows, is_broken = self._rows((1 + torch.erf(latents / 2**0.5)) / 2, labels)
        for turn in range(1, _TRIES if self.layout.relations.columns() else 1):
            # The low digits of the latents serve as new ones.
            mixed = latents.double() * 1021 * turn + latents.double().roll(turn, 1) * 4093
            uniforms = (mixed - mixed.floor()).float()
            if torch.compiler.is_exporting():
                again, still = self._rows(uniforms, labels)
                rows, is_broken = torch.where(is_broken[:, None], again, rows), is_broken & still
            elif len(broken := is_broken.nonzero()[:, 0]):
                rows[broken], is_broken[broken] = self._rows(
                    uniforms[broken], None if labels is None else labels[broken]
                )
        return rows[:, int(self.has_label) :]

    def _rows(self, uniforms: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor]:
        if not torch.compiler.is_exporting() and len(uniforms) > _ROWS_AT_ONCE:
            spans = (slice(i, i + _ROWS_AT_ONCE) for i in range(0, len(uniforms), _ROWS_AT_ONCE))
            parts = [self._rows(uniforms[span], None if labels is None else labels[span]) for span in spans]
            return torch.cat([rows for rows, _ in parts]), torch.cat([is_broken for _, is_broken in parts])
        row, is_broken = RowsInMaking(self, uniforms), torch.zeros_like(uniforms[:, 0], dtype=torch.bool)
        for place, link in enumerate(self.layout.links):
            if labels is not None and not place:
                row.append(labels.double())
                continue
            choice = row.next_choice()
            row.append(value := choice.draw(*row.uniforms()))
            is_broken = is_broken | choice.is_broken(value, row.states[link.column])
        return row.values(), is_broken
