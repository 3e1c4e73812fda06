"""The accuracy of each candidate, when each has answered only some of the examples.

A candidate's probability of success is sigmoid(ability - difficulty), as in a Rasch model. Fitting
the difficulties makes every comparison paired, and an example that a candidate was not given
counts neither way.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, PositiveFloat
from scipy.special import softmax

from evoproc.common.config_model import ConfigModel
from evoproc.search.candidate import Candidate
from evoproc.tasks.benchmark import Example

Floats = NDArray[np.float64]

_MEAN_ABILITY_SD = 3.0
_QUADRATURE_NODES = np.linspace(-3, 3, 13)  # of a standard normal difficulty
_MAX_NEWTON_STEPS = 12
_DECIMALS = 6  # machines differ in the last digits, which must not steer a replay
_get_score = attrgetter("score")


def compute_sigmoid(log_odds: Floats) -> Floats:
    probabilities: Floats = 1 / (1 + np.exp(-log_odds))
    return probabilities


@dataclass(frozen=True)
class RaschFit:
    examples: Sequence[Example]  # the first `answered_count` have answers; the rest have the prior
    answered_count: int
    ability: dict[Candidate, float]
    ability_error: dict[Candidate, float]  # the standard error of its distance from the mean
    difficulties: Floats  # the quadrature nodes
    posterior: Floats  # for each example, the probability of each of `difficulties`

    @cached_property
    def mean_posterior(self) -> Floats:
        """The distribution of difficulty over the answered examples."""
        mean: Floats = self.posterior[: self.answered_count or None].mean(axis=0)
        return mean

    def estimate_accuracy(self, candidate: Candidate, z: float = 0) -> float:
        """Return its expected accuracy, with its ability raised by `z` standard errors."""
        ability = self.ability[candidate] + z * self.ability_error[candidate]
        return round(
            float(self.mean_posterior @ compute_sigmoid(ability - self.difficulties)), _DECIMALS
        )

    def predict_scores(self, candidate: Candidate) -> Floats:
        """Return its probability of success on each of `examples`."""
        return self.posterior @ compute_sigmoid(self.ability[candidate] - self.difficulties)

    def select_informative(self, candidate: Candidate, count: int) -> list[Example]:
        """Return the `count` unevaluated examples with most Fisher information on its ability.

        An example that all candidates pass, or all fail, comes after one that is still unused.
        """
        at_nodes = compute_sigmoid(self.ability[candidate] - self.difficulties)
        probability, gradient = (
            self.posterior @ at_nodes,
            self.posterior @ (at_nodes * (1 - at_nodes)),
        )
        information = gradient**2 / (probability * (1 - probability))
        order = (-information).round(_DECIMALS).argsort(kind="stable")
        return list(islice(candidate.filter_unevaluated(self.examples[i] for i in order), count))


class RaschEstimator(ConfigModel):
    """The standard deviations of the prior, in log-odds. Near 50%, 1 is about 17 points.

    Args:
        difficulty_sd: Of an example's difficulty.
        edit_sd: Of a child's ability around its parent's, and of a root's around its traits'.
        written_sd: The same for a user's start, and for an edit that a proposer wrote.
        trait_sd: Of the effect of each trait: the last mode, the demos' length and the structure.
        model_sd: Of the effect of a model.
        price_sd: Of the ability that goes with e times the price.
    """

    difficulty_sd: PositiveFloat = 1.7
    edit_sd: PositiveFloat = 0.5
    written_sd: PositiveFloat = 1.2
    trait_sd: NonNegativeFloat = 0.7
    model_sd: NonNegativeFloat = 0.7
    price_sd: NonNegativeFloat = 0.3

    def fit_model(self, candidates: Sequence[Candidate], examples: Sequence[Example]) -> RaschFit:
        """Fit the scores of `candidates` on `examples`, and set each `estimated_accuracy`.

        The abilities maximise their posterior, with the difficulties integrated out.
        """
        scores, is_observed = _tabulate_scores(candidates, examples)
        successes, count = is_observed * scores, scores.shape[1]
        prior_precision = np.linalg.inv(self._build_covariance(candidates))
        difficulties, log_prior = (
            self.difficulty_sd * _QUADRATURE_NODES,
            -(_QUADRATURE_NODES**2) / 2,
        )
        ability = np.zeros(len(candidates))
        for _ in range(_MAX_NEWTON_STEPS):
            at_nodes = compute_sigmoid(ability[:, None] - difficulties)
            log_likelihood = successes.T @ np.log(at_nodes)
            log_likelihood += (is_observed - successes).T @ np.log1p(-at_nodes)
            posterior = softmax(log_likelihood + log_prior, axis=1)
            residual = successes - is_observed * (at_nodes @ posterior.T)
            weight = is_observed * ((at_nodes * (1 - at_nodes)) @ posterior.T)
            # An uncertain difficulty couples the candidates that have answered its example.
            coupling = weight / (weight.sum(axis=0) + self.difficulty_sd**-2)
            precision = prior_precision + np.diag(weight.sum(axis=1)) - coupling @ weight.T
            step = np.linalg.solve(precision, residual.sum(axis=1) - prior_precision @ ability)
            ability += step / max(1, np.abs(step).max() / 2)
            if np.abs(step).max() < 0.01:
                break

        centering = np.eye(len(candidates)) - 1 / len(candidates)
        errors = np.sqrt(np.abs(np.diag(centering @ np.linalg.inv(precision) @ centering)))
        unused = np.tile(softmax(log_prior), (len(examples) - count, 1))
        fit = RaschFit(
            examples,
            count,
            dict(zip(candidates, ability.round(_DECIMALS), strict=True)),
            dict(zip(candidates, errors.round(_DECIMALS), strict=True)),
            difficulties,
            np.vstack([posterior, unused]),
        )
        for candidate in candidates:
            candidate.estimated_accuracy = fit.estimate_accuracy(candidate)
        return fit

    def _build_covariance(self, candidates: Sequence[Candidate]) -> Floats:
        """An ability is a sum of random effects: of traits, models and each edit on its path."""
        deviations = {
            "trait": self.trait_sd,
            "edit": self.edit_sd,
            "written": self.written_sd,
            "model": self.model_sd,
        }
        columns: dict[Hashable, int] = {}
        cells = [
            (row, columns.setdefault(effect, len(columns)), deviations[effect[0]])
            for row, candidate in enumerate(candidates)
            for effect in _list_effects(candidate)
        ]
        design = np.zeros((len(candidates), len(columns)))
        row_indices, column_indices, values = zip(*cells, strict=True)
        design[row_indices, column_indices] = values

        prices = np.array(
            [candidate.cost.dollars / (candidate.cost.tokens or 1) for candidate in candidates]
        )
        levels = np.zeros(len(candidates))  # a free or unevaluated candidate has the mean price
        if prices.any() and len({candidate.models for candidate in candidates}) > 1:
            logarithms = np.log(prices[prices > 0])
            levels[prices > 0] = self.price_sd * (logarithms - logarithms.mean())
        covariance: Floats = _MEAN_ABILITY_SD**2 + design @ design.T + np.outer(levels, levels)
        return covariance


def _tabulate_scores(
    candidates: Sequence[Candidate], examples: Sequence[Example]
) -> tuple[Floats, Floats]:
    """Return the scores and a mask of the observed ones, up to the last answered example.

    A score on an example that the proposer read may be memorised, so it is not observed.
    """
    column_of = {example.id: column for column, example in enumerate(examples)}
    scores, is_observed = np.zeros((2, len(candidates), len(examples)))
    count = 0
    for row, candidate in enumerate(candidates):
        columns = np.fromiter(map(column_of.__getitem__, candidate.train), np.intp)
        scores[row, columns] = np.fromiter(map(_get_score, candidate.train.values()), np.float64)
        is_observed[row, columns] = 1
        is_observed[row, [column_of[example_id] for example_id in candidate.exposed_ids]] = 0
        count = max(count, int(columns.max(initial=-1)) + 1)
    return scores[:, :count], is_observed[:, :count]


@lru_cache(maxsize=512)
def _list_effects(candidate: Candidate) -> list[tuple[str, Hashable]]:
    last = candidate.model_steps[-1]
    replies = [demo.reply for demo in (candidate.procedure.demos if last.soe else last.demos)]
    # No demos, one-liners, terse workings and long ones each fall into a class of their own.
    demo_length = int(math.log(1 + len("".join(replies)) / max(1, len(replies)), 3.5))
    effects: list[tuple[str, Hashable]] = [
        ("trait", last.mode),
        ("trait", (last.mode, demo_length, last.retrieve is None, last.permutations)),
        ("trait", candidate.kind.modes),
        ("model", candidate.models),
    ]
    effects += [
        ("written" if ancestor.is_written else "edit", ancestor.number)
        for ancestor in candidate.lineage
    ]
    return effects
