"""Finding the columns that are sums, multiples, products, quotients or logarithms of others."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from mmdgen.tables.numbered import NumberedTable
from mmdgen.tables.relations.kinds import EVIDENCE, EXCEPTIONS, Equation, Formula

_FITTED_ROWS, _SCREENED_ROWS, _FEWEST_ROWS = 4000, 48, 20
_MOST_TERMS, _NEAREST_FACTORS = 40, 40
_MANY_VALUES = 20  # a column with fewer could be matched by rounding almost any formula


def find_equations(table: NumberedTable) -> list[Equation]:
    """Return equations of which none depends on itself, and no two are for one column."""
    sums, found = Sums(table), dict[int, Equation]()

    def depends_on(column: int, source: int) -> bool:
        pending, seen = [column], {column}
        while pending:
            sources = set(found[last].formula.sources) - seen if (last := pending.pop()) in found else set()
            pending, seen = [*pending, *sources], seen | sources
        return source in seen

    for column in reversed(table.numbers):
        if column in found:
            continue
        sources = [j for j in table.numbers if not depends_on(j, column)]
        formulas = itertools.chain(
            sums.exact(column, sources), products_near(table, column, sources, 0.1), _logarithms(table, column, sources)
        )
        equations = (Equation(column, formula, table.grids[column]) for formula in formulas)
        if first := next((each for each in equations if _holds(each, table)), None):
            free = (
                each
                for each in _rearranged(first, table)
                if each.column not in found and not any(depends_on(j, each.column) for j in each.formula.sources)
            )
            best = min(free, key=lambda each: _cost(each, table))
            found[best.column] = best
    return [found[column] for column in sorted(found)]


class Sums:
    """Proposes sums of columns that come near another column, by forward selection on the rows that are complete."""

    def __init__(self, table: NumberedTable) -> None:
        self.table, values = table, table.values[:_FITTED_ROWS]
        empty, complete, self.columns = np.isnan(values), np.ones(len(values), bool), list[int]()
        for j in sorted(table.numbers, key=lambda j: empty[:, j].sum()):
            if (complete & ~empty[:, j]).sum() >= max(_FEWEST_ROWS, len(values) / 20):
                complete &= ~empty[:, j]
                self.columns.append(j)
        self.values = np.nan_to_num(values[complete])
        centred = self.values - self.values.mean(0)
        self.scales = np.linalg.norm(centred, axis=0).clip(1e-300)
        self.correlations = (centred / self.scales).T @ (centred / self.scales)

    def path(self, column: int, sources: list[int]) -> Iterator[tuple[list[int], np.ndarray, float]]:
        """Yield ever more of the ``sources``, their least-squares factors, and the share of variance that is left."""
        pool = [*(j for j in sources if j in self.columns), column]
        if column not in self.columns or len(pool) < 2:
            return
        own = self.correlations[np.ix_(pool, pool)]
        basis, chosen, left = np.empty((0, len(pool))), list[int](), 1.0
        for _ in range(min(_MOST_TERMS, len(self.values) // 4)):
            variances, products = own.diagonal() - (basis**2).sum(0), own[-1] - basis[:, -1] @ basis
            gains = np.where(variances > 1e-11, products**2 / variances.clip(1e-11), 0)[:-1]
            if left < 1e-14 or gains.max() < 0.02 * left:
                return
            chosen.append(best := int(gains.argmax()))
            basis, left = (
                np.vstack([basis, (own[best] - basis[:, best] @ basis) / variances[best] ** 0.5]),
                left - gains[best],
            )
            picked = [pool[i] for i in chosen]
            factors = np.linalg.solve(own[np.ix_(chosen, chosen)], own[chosen, -1])
            yield picked, factors * self.scales[column] / self.scales[picked], left

    def exact(self, column: int, sources: list[int]) -> Iterator[Formula]:
        """Yield the sums that may equal a column. Whole factors come first, and then ever longer decimals."""
        grid, has_many = self.table.grids[column], len(self.table.distinct[column][0]) >= _MANY_VALUES
        for picked, factors, left in self.path(column, sources):
            if left > 0.05:
                continue
            digits = (2, 4, 6, 12) if has_many and left < 1e-3 else ()
            for rounded in (factors.round().tolist(), *([float(f"{f:.{n}g}") for f in factors] for n in digits)):
                terms = {
                    j: float(f) for j, f in zip(picked, rounded) if abs(f) * self.scales[j] > 1e-7 * self.scales[column]
                }
                rest = self.values[:, column] - self.values[:, list(terms)] @ np.array(list(terms.values()))
                middle = float(np.median(rest))
                if (
                    terms
                    and np.quantile(np.abs(rest - middle), 0.9)
                    <= 2 * grid.half + 10 * grid.noise * np.abs(self.values[:, column]).max()
                ):
                    constants = (
                        [0.0, float(grid.snap(np.float64(middle)))] if grid.step else [0.0, float(f"{middle:.6g}")]
                    )
                    yield from (Formula(list(terms), list(terms.values()), constant) for constant in constants)


def products_near(table: NumberedTable, column: int, sources: list[int], spread: float) -> Iterator[Formula]:
    """Yield the products and quotients of two columns that keep one ratio to a column, within a relative ``spread``."""
    sources = sorted(sorted(sources, key=lambda j: abs(j - column))[:_NEAREST_FACTORS])
    sizes = np.nan_to_num(np.abs(table.values[:_FITTED_ROWS, column]))
    rows = np.flatnonzero(sizes > 20 * table.grids[column].half)[:_SCREENED_ROWS]  # which rounding changes little
    if len(sources) < 2 or len(rows) < EVIDENCE:
        return
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.log(np.abs(table.values[rows][:, [*sources, column]])).T
        for sign in (1.0, -1.0):
            ratios = np.sort(logs[-1] - logs[:-1, None] - sign * logs[:-1], axis=-1)  # with NaN last
            filled = (~np.isnan(ratios)).sum(-1, keepdims=True)
            low, middle, high = np.take_along_axis(
                ratios, filled * np.array([1, 5, 9]) // 10 % len(rows), -1
            ).transpose(2, 0, 1)
            for i, j in zip(*np.nonzero((high - low < spread) & (filled[..., 0] >= EVIDENCE))):
                if i < j or (i > j and sign < 0):
                    for digits in (1, 2, 3, 4):
                        constant = float(f"{np.exp(middle[i, j]):.{digits}g}")
                        yield Formula([sources[i], sources[j]], [1.0, sign], constant, is_product=True)


def _logarithms(table: NumberedTable, column: int, sources: list[int]) -> Iterator[Formula]:
    """Yield the logarithms of other columns, or of 1 more than those, that match a column in its first rows."""
    values, tolerance = table.values[:_SCREENED_ROWS], 2 * table.grids[column].half + 1e-5
    for base, shift in (
        itertools.product((math.e, 10, 2), (0.0, 1.0)) if len(table.distinct[column][0]) >= _MANY_VALUES else ()
    ):
        with np.errstate(divide="ignore", invalid="ignore"):
            gaps = np.abs(np.log(values[:, sources] + shift) / math.log(base) - values[:, [column]])
        for i in np.flatnonzero(((gaps > tolerance).sum(0) <= 1) & (gaps <= tolerance).any(0)):
            yield Formula([sources[i]], [1 / math.log(base)], shift, is_logarithm=True)


def _holds(equation: Equation, table: NumberedTable) -> bool:
    """Return whether an equation holds, and not merely because its column nearly always has one value."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if equation.broken(table.values[:500].T).sum() > 5:
            return False
        exceptions, value = equation.broken(table.values.T).sum(), table.values[:, equation.column]
        compared = ~np.isnan(value + equation.formula(table.values.T))
    distinct, counts = table.distinct[equation.column]
    unusual = (compared & (value != distinct[counts.argmax()])).sum()
    return unusual * table.independence >= EVIDENCE and exceptions <= min(EXCEPTIONS * compared.sum(), unusual / 100)


def _rearranged(equation: Equation, table: NumberedTable) -> Iterator[Equation]:
    """Yield an equation, and those that hold when it is solved for one of its sources."""
    yield equation
    formula = equation.formula
    terms = dict(zip(formula.sources, formula.factors)) | {equation.column: -1.0}
    for source, factor in zip(formula.sources, formula.factors):
        if abs(factor) == 1 and not formula.is_logarithm:
            others = {j: -f * factor for j, f in terms.items() if j != source}
            constant = formula.constant**-factor if formula.is_product else -factor * formula.constant + 0.0
            solved = Formula(list(others), list(others.values()), constant, formula.is_product)
            if _holds(other := Equation(source, solved, table.grids[source]), table):
                yield other


def _cost(equation: Equation, table: NumberedTable) -> float:
    """Rank the column to compute. One with frequent values is better drawn, and a total is better computed."""
    counts = table.distinct[equation.column][1]
    coincidence = ((counts / counts.sum()) ** 2).sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        undefined = (np.isnan(equation.formula(table.values.T)) & ~np.isnan(table.values[:, equation.column])).mean()
    return float(
        max(coincidence, 0.003) * (0.8 if min(equation.formula.factors) > 0 else 1)
        + undefined * equation.formula.is_product
    )
