"""What the sum of the cases' changes would be if the two sides' labels were shuffled within each case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from math import comb, log, nan

import numpy as np
from numpy.typing import NDArray

from agent_eval_action.comparison.pairing import Pair

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Shape = tuple[int, int]  # a case's trials: the baseline's, the candidate's


@dataclass
class CaseBlock:
    """The cases that have the same number of trials."""

    cases: Integers
    values: Floats  # a row a case, the baseline's trials first


@dataclass
class Sample:
    blocks: dict[Shape, CaseBlock]

    @cached_property
    def size(self) -> int:
        return sum(len(block.cases) for block in self.blocks.values())

    @cached_property
    def means(self) -> tuple[float, float]:
        """The baseline's and the candidate's mean of the cases' means."""
        before = after = 0.0
        for (old, new), block in self.blocks.items():
            before += float(block.values[:, :old].sum()) / old
            after += float(block.values[:, old:].sum()) / new
        return before / self.size, after / self.size

    @cached_property
    def span(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        tables = [block.values for block in self.blocks.values()]
        return min(float(table.min()) for table in tables), max(float(table.max()) for table in tables)

    @property
    def rounding(self) -> float:
        """Means closer than this differ only by rounding."""
        return 1e-11 * max(map(abs, self.span))

    @property
    def change(self) -> float:
        change = self.means[1] - self.means[0]
        return change if abs(change) > self.rounding else 0.0

    def logarithms(self, floor: float) -> tuple["Sample", float]:
        """The sample on a log scale, and the offset that was added because zeros have no logarithm."""
        values = np.concatenate([block.values.ravel() for block in self.blocks.values()]).clip(floor)
        offset = 0.0 if values.all() else float(values[values > 0].min()) / 2 if values.any() else 1.0
        blocks = {
            shape: CaseBlock(block.cases, np.log(block.values.clip(floor) + offset))
            for shape, block in self.blocks.items()
        }
        return Sample(blocks), offset


class Samples:
    def __init__(self, pair: Pair) -> None:
        # Sorted, so that the order of a dataset or of its shards cannot change a verdict.
        keys = sorted(pair.shared)
        sides = [(pair.before.trials[key], pair.after.trials[key]) for key in keys]
        self._rows = [row for before, after in sides for row in (*before, *after)]
        lengths = [len(rows) for side in sides for rows in side]
        self._cell = np.repeat(np.arange(len(lengths)), lengths)  # twice the case, plus 1 for the candidate
        self._cells = len(lengths)
        self._crashed = np.zeros(len(self._rows), dtype=bool)
        for number, key in enumerate(keys):
            if key in pair.after.crashes:
                start = np.searchsorted(self._cell, 2 * number + 1)
                crashed = [trial.crashed for trial in pair.after.cases[key].trials]
                self._crashed[start : start + len(crashed)] = crashed

    def of(self, name: str, crashed_as: float | None) -> Sample:
        """The cases with a value on both sides. Crashed candidate trials take `crashed_as`, or leave."""
        values = np.array([row.get(name, nan) for row in self._rows], dtype=np.float64)
        if crashed_as is not None:
            values[self._crashed] = crashed_as
        known = ~np.isnan(values)
        values = values[known]
        old, new = np.bincount(self._cell[known], minlength=self._cells).reshape(-1, 2).T
        starts = np.cumsum(old + new) - (old + new)
        base = int(new.max(initial=0)) + 1
        codes = np.where((old > 0) & (new > 0), old * base + new, 0)
        blocks = {}
        for code in sorted(set(codes.tolist()) - {0}):
            shape, cases = divmod(code, base), np.flatnonzero(codes == code)
            blocks[shape] = CaseBlock(cases, values[starts[cases, None] + np.arange(sum(shape))])
        return Sample(blocks)


SHUFFLES = 9_999
SEED = 0
# The weightiest cases are really shuffled, and any that holds 1% of a metric's variance. The others are
# many small independent terms, so their sum is drawn from a normal with its exact covariance.
SHUFFLED_CASES = 200
SHUFFLED_SHARE = 0.01
MAX_ARRANGEMENTS = 4_096
OUTCOMES_AT_ONCE = 1_024
# Products use `einsum`: `@` wakes BLAS threads, whose idle spinning costs more CPU than the work.


def shuffle(samples: Sequence[Sample]) -> tuple[Floats, Floats]:
    """Two arrays with a row a sample and a column a shuffle. All samples get the same shuffles.

    The first holds the sums. The second holds how far each sum moves when 1 is added to every value of
    the candidate, which turns a test into an interval.
    """
    tables = dict(_tables(samples))
    variances = {shape: _spread(shape) * (table**2).sum(axis=1) for shape, table in tables.items()}
    totals = np.sum([variance.sum(axis=0) for variance in variances.values()], axis=0)
    shares = {
        shape: (variance / np.where(totals > 0, totals, 1)).max(axis=1)
        for shape, variance in variances.items()
    }
    ranked = np.sort(np.concatenate(list(shares.values())))
    cutoff = min(ranked[-SHUFFLED_CASES - 1], SHUFFLED_SHARE) if len(ranked) > SHUFFLED_CASES else 0

    random = np.random.default_rng(SEED)
    sums = np.zeros((SHUFFLES, len(totals)))
    covariance = np.zeros((len(totals), len(totals)))
    for shape, table in tables.items():
        weighty = shares[shape] > cutoff
        _add_shuffles(sums, table[weighty], shape, random)
        rest = table[~weighty].reshape(-1, len(totals))
        covariance += _spread(shape) * np.einsum("ti,tj->ij", rest, rest)
    if covariance.any():
        sums += _draw_normal(covariance, random)
    return sums.T[: len(samples)], sums.T[len(samples) :]


def _tables(samples: Sequence[Sample]) -> Iterator[tuple[Shape, Floats]]:
    """For each shape, values by case, trial and column, centred within the case; zero where absent."""
    for shape in sorted({shape for sample in samples for shape in sample.blocks}):
        blocks = {column: s.blocks[shape] for column, s in enumerate(samples) if shape in s.blocks}
        cases = np.flatnonzero(np.bincount(np.concatenate([block.cases for block in blocks.values()])))
        is_candidate = np.repeat([0.0, 1.0], shape)
        table = np.zeros((len(cases), sum(shape), 2 * len(samples)))
        for column, block in blocks.items():
            rows = np.searchsorted(cases, block.cases)
            values = block.values - block.values[:, :1]  # keeps a constant case exactly zero
            table[rows, :, column] = values - values.mean(axis=1, keepdims=True)
            table[rows, :, len(samples) + column] = is_candidate - is_candidate.mean()
        yield shape, table


def _spread(shape: Shape) -> float:
    """The variance of a case's shuffled change, per unit of its values' sum of squares."""
    old, new = shape
    return (1 / old + 1 / new) / (old + new - 1)


def _add_shuffles(sums: Floats, table: Floats, shape: Shape, random: np.random.Generator) -> None:
    """One draw from the joint outcomes of several cases shuffles them all."""
    arrangements = _arrangements(shape)
    step = max(1, int(log(OUTCOMES_AT_ONCE, len(arrangements))))
    for start in range(0, len(table), step):
        joint = np.zeros((1, sums.shape[1]))
        for outcomes in np.einsum("at,cti->cai", arrangements, table[start : start + step]):
            joint = (joint[:, None] + outcomes).reshape(-1, sums.shape[1])
        sums += joint.take(random.integers(len(joint), size=SHUFFLES), axis=0)


@cache
def _arrangements(shape: Shape) -> Floats:
    """The weight of each trial in a case's change, for each way to deal the labels."""
    old, new = shape
    trials = old + new
    if comb(trials, new) <= MAX_ARRANGEMENTS:
        weights = np.full((comb(trials, new), trials), -1 / old)
        np.put_along_axis(weights, np.array([*combinations(range(trials), new)]), 1 / new, axis=1)
        return weights
    # Too many to list. Random ones in all their rotations give each trial each label its due share.
    dealt = np.tile(np.repeat([-1 / old, 1 / new], shape), (-(-MAX_ARRANGEMENTS // trials), 1))
    dealt = np.random.default_rng(SEED).permuted(dealt, axis=1)
    return np.concatenate([np.roll(dealt, turn, axis=1) for turn in range(trials)])


def _draw_normal(covariance: Floats, random: np.random.Generator) -> Floats:
    scale = np.sqrt(covariance.diagonal())
    divisor = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(divisor, divisor))
    kept = values > 1e-9
    root = vectors[:, kept] * np.sqrt(values[kept]) * scale[:, None]
    drawn: Floats = np.einsum("sk,ik->si", random.standard_normal((SHUFFLES, len(root.T))), root)
    return drawn
