"""How well two ratings of the same answers agree. A figure that is not defined is None."""

from dataclasses import dataclass
from math import sqrt
from typing import Any

import numpy as np
import pandas as pd

from agent_eval_action.kit.ratings import Ratings

MAX_LEVELS = 12  # a numeric scale with more values than this is taken for continuous
Z_95 = 1.959964


@dataclass
class Concordance:
    pairs: int
    pearson: float | None = None
    spearman: float | None = None
    rmse: float | None = None
    mae: float | None = None
    bias: float | None = None  # first minus second
    exact: float | None = None
    kappa: float | None = None
    kappa_interval: tuple[float, float] | None = None  # 95%
    confusion: pd.DataFrame | None = None  # rows are the first rating, columns the second


def concordance(ratings: Ratings) -> Concordance:
    first, second = ratings.matched["first"], ratings.matched["second"]
    found = Concordance(len(first))
    if not found.pairs:
        return found
    if ratings.numeric:
        errors = first - second
        found.pearson = _correlation(first, second)
        found.spearman = _correlation(first.rank(), second.rank())
        found.rmse, found.mae, found.bias = sqrt((errors**2).mean()), errors.abs().mean(), errors.mean()
    levels = sorted({*first, *second})
    # Means and probabilities seldom meet exactly, however few they are. Quarter steps are a scale.
    if not ratings.numeric or (
        len(levels) <= MAX_LEVELS and all((level * 20).is_integer() for level in levels)
    ):
        found.exact = float((first == second).mean())
        if len(levels) <= 100:
            found.confusion = pd.crosstab(first, second).reindex(index=levels, columns=levels, fill_value=0)
            found.kappa, found.kappa_interval = _kappa(found.confusion)
    return found


def _correlation(first: "pd.Series[Any]", second: "pd.Series[Any]") -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if min(first.nunique(), second.nunique()) > 1 else None


def _kappa(confusion: pd.DataFrame) -> tuple[float | None, tuple[float, float] | None]:
    """Cohen's kappa. Its interval carries Wilson's for the exact agreement over, so few pairs widen it."""
    counts = confusion.to_numpy(dtype=float)
    pairs = counts.sum()
    observed = np.trace(counts) / pairs
    chance = counts.sum(axis=0) @ counts.sum(axis=1) / pairs**2
    if chance == 1:
        return None, None
    centre = (pairs * observed + Z_95**2 / 2) / (pairs + Z_95**2)
    reach = Z_95 * sqrt(pairs * observed * (1 - observed) + Z_95**2 / 4) / (pairs + Z_95**2)
    kappa, low, high = (
        float((share - chance) / (1 - chance)) for share in (observed, centre - reach, centre + reach)
    )
    return kappa, (max(low, -1), min(high, 1))


def describe(ratings: Ratings) -> pd.DataFrame:
    """Count, mean and standard deviation of each score: over all its answers, and over the matched ones."""
    groups = {"all": ratings.table, **({"matched": ratings.matched} if len(ratings.names) > 1 else {})}
    rows = []
    for name, column in ratings.sides.items():
        for answers, table in groups.items():
            values = table[column].dropna()
            spread = (values.mean(), values.std()) if ratings.numeric else (None, None)
            rows.append((name, answers, len(values), *spread))
    return pd.DataFrame(rows, columns=["score", "answers", "count", "mean", "deviation"])


def disagreeing(ratings: Ratings) -> pd.DataFrame:
    """The matched answers whose ratings differ, the widest gap first."""
    differing = ratings.matched[ratings.matched["first"] != ratings.matched["second"]]
    if not ratings.numeric:
        return differing
    gaps = (differing["first"] - differing["second"]).abs()
    return differing.loc[gaps.sort_values(ascending=False, kind="stable").index]
