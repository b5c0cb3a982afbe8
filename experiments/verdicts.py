"""Whether the error budget holds, and what counter-examples and unequal counts do to a gallery.

usage: python -m experiments.verdicts [verdicts] [counter_examples] [lopsided]
"""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from dynfew.base.storage import Json
from dynfew.model.calibration.budget import Stream
from dynfew.model.classifier import SURE, Answers
from dynfew.model.fitting import fit, learner_of
from dynfew.model.learner import FitInputs
from dynfew.settings import DEFAULT_BACKBONE, DEFAULT_STRANGER_SHARE, Targets
from dynfew.training.evaluation.episodes import Episode, unequal_episodes
from dynfew.training.examples import Examples
from experiments import common, sets, tuning

BUDGETS = 0.05, 0.02
_EPISODES, _SHOTS, _OF_A_KIND, _PAIRS = 12, 6, 3, 60


def sure_and_wrong(episode: Episode, answers: Answers) -> list[float]:
    """The shares of a stream with the usual strangers that are sure, and both sure and wrong."""
    is_wrong = answers.probabilities.argmax(1) != episode.target
    stream = Stream.of(
        answers.verdict == SURE, is_wrong, episode.target < 0, DEFAULT_STRANGER_SHARE
    )
    return [stream.automatic(1), stream.automatic(1) * (stream.error(1) or 0)]


def verdicts() -> Json:
    """Each has the mean of `sure_and_wrong`, and the share of galleries at twice the budget."""
    found: Json = {}
    for name, most in itertools.product(sets.ALL, (1, 3, 10, 24)):
        (table, inputs), galleries = tuning.task(DEFAULT_BACKBONE, name), []
        for episode in sets.plentiful(table, 8) if most == 24 else sets.with_strangers(table, most):
            learner = learner_of(table.features(episode.support), episode.owners, inputs)
            fits = (fit(learner, targets=Targets(max_error=budget)) for budget in BUDGETS)
            galleries.append(
                [sure_and_wrong(episode, x(table.features(episode.query))) for x in fits]
            )
        found.setdefault(name, {})[most] = {
            budget: [sure.mean(), wrong.mean(), np.mean(wrong > 2 * budget * sure)]
            for budget, (sure, wrong) in zip(
                BUDGETS, np.array(galleries).transpose(1, 2, 0), strict=True
            )
        }
    return {"sets": found}


def _with_counters(episode: Episode, inputs: FitInputs, rng: np.random.Generator) -> Json:
    """The shares of one kind of stranger and of members that are sure, and that are known.

    It is that one of six kinds which the gallery is most often sure of.
    """
    table, classes = episode.table, episode.owners[-1] + 1
    enrolled = np.searchsorted(table.starts, episode.support, "right") - 1
    kinds = rng.permutation(np.setdiff1d(np.arange(len(table.counts)), enrolled))[:6]
    rows = [table.starts[kind] + rng.permutation(table.counts[kind]) for kind in kinds]

    def figures(
        counters: np.ndarray, as_a_class: bool = False
    ) -> Callable[[np.ndarray], list[float]]:
        own, added = episode.support, [classes] * len(counters) * as_a_class
        given = table.features(counters) if len(counters) and not as_a_class else None
        learner = learner_of(
            table.features(np.concat([own, counters]) if as_a_class else own),
            np.array([*episode.owners, *added]),
            dataclasses.replace(inputs, counter_examples=given),
        )
        classifier = fit(learner)

        def shares(query: np.ndarray) -> list[float]:
            answers = classifier(table.features(query))
            is_ours = answers.probabilities.argmax(1) < classes
            return [np.mean(is_ours & x) for x in (answers.verdict == SURE, answers.known)]

        return shares

    alone = figures(np.zeros(0, int))
    rows.sort(key=lambda each: -alone(each[_OF_A_KIND:])[0])
    ways = {
        "None enrolled": alone,
        "As counter-examples": figures(rows[0][:_OF_A_KIND]),
        "With two other kinds too": figures(np.concat([x[:_OF_A_KIND] for x in rows[:3]])),
        "As a class": figures(rows[0][:_OF_A_KIND], as_a_class=True),
    }
    return {name: [*x(rows[0][_OF_A_KIND:]), *x(episode.query)] for name, x in ways.items()}


def counter_examples() -> Json:
    found = []
    for name in sets.HARD:
        (table, inputs), rng = tuning.task(DEFAULT_BACKBONE, name), np.random.default_rng(0)
        table = table.select(np.flatnonzero(table.counts >= 16))
        ways = min(6, len(table.counts) * 2 // 3)
        episodes = unequal_episodes(table, ways, [_SHOTS], 10, _EPISODES, seed=4)
        found += [_with_counters(episode, inputs, rng) for episode in episodes]
    groups = {"all": found, "look_alikes": [x for x in found if x["None enrolled"][0] > 0.4]}
    return {
        title: {"galleries": len(some)}
        | {"ways": {way: np.mean([x[way] for x in some], 0).tolist() for way in some[0]}}
        for title, some in groups.items()
    }


def _recalls(table: Examples, inputs: FitInputs, count: int) -> list[float]:
    """Of a class of `count` and of a class of one: named rightly, and known."""
    rng, found = np.random.default_rng(0), []
    for _ in range(_PAIRS):
        pair = rng.choice(np.flatnonzero(table.counts >= 20), 2, replace=False)
        large, small = (table.starts[each] + rng.permutation(table.counts[each]) for each in pair)
        support, query = np.append(large[:count], small[0]), np.concat([large[-6:], small[-6:]])
        episode = Episode(
            table, support, np.repeat([0, 1], [count, 1]), query, np.repeat([0, 1], 6)
        )
        answers = episode.answers(inputs)
        found.append([answers.probabilities.argmax(1) == episode.target, answers.known])
    return [*np.reshape(found, (_PAIRS, 4, -1)).mean((0, 2))]


def lopsided() -> Json:
    tasks = {name: tuning.task(DEFAULT_BACKBONE, name) for name in sets.HARD}
    return {"counts": {n: {k: _recalls(*x, n) for k, x in tasks.items()} for n in (1, 2, 5, 14)}}


if __name__ == "__main__":
    common.main({f.__name__: f for f in (verdicts, counter_examples, lopsided)})
