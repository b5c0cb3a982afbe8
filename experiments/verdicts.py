"""Whether the error budget holds, and what counter-examples and unequal counts do to a gallery.

usage: python -m experiments.verdicts [verdicts] [counter_examples] [lopsided]
"""

import dataclasses
import itertools

import numpy as np

from dynfew.base.storage import Json
from dynfew.model.calibration.budget import Stream
from dynfew.model.calibration.verdict import SURE
from dynfew.model.classifier import Answers
from dynfew.model.fitting import fit, learner_of
from dynfew.model.learner import FitInputs
from dynfew.settings import DEFAULT_BACKBONE, DEFAULT_STRANGER_SHARE, Targets
from dynfew.training.evaluation.episodes import Episode
from dynfew.training.examples import Examples
from experiments import common, sets, tuning
from experiments.measures import auroc

BUDGETS = 0.05, 0.02
_EPISODES, _KINDS, _OF_A_KIND, _PAIRS = 20, 3, 3, 60


def sure_and_wrong(episodes: list[Episode], answers: list[Answers]) -> list[float]:
    """The shares of a stream with the usual strangers that are sure, and both sure and wrong."""
    target = np.concat([episode.target for episode in episodes])
    said = np.concat([each.probabilities.argmax(1) for each in answers])
    is_sure = np.concat([each.verdict == SURE for each in answers])
    stream = Stream(is_sure, said != target, target < 0, DEFAULT_STRANGER_SHARE)
    return [stream.automatic(1), stream.automatic(1) * (stream.error(1) or 0)]


def verdicts() -> Json:
    found: Json = {}
    for name, most in itertools.product(sets.ALL, (1, 3, 10)):
        table, inputs = tuning.task(DEFAULT_BACKBONE, name)
        episodes, answers = sets.with_strangers(table, most), []
        for episode in episodes:
            learner = learner_of(table.features(episode.support), episode.owners, inputs)
            queries = table.features(episode.query)
            answers.append([fit(learner, targets=Targets(max_error=e))(queries) for e in BUDGETS])
        found.setdefault(name, {})[most] = {
            budget: sure_and_wrong(episodes, [*some])
            for budget, some in zip(BUDGETS, zip(*answers, strict=True), strict=True)
        }
    return {"sets": found}


def _with_counters(episode: Episode, inputs: FitInputs, rng: np.random.Generator) -> np.ndarray:
    """Without and with them: accuracy, members accepted, AUROC against their kinds and others."""
    table, owners = episode.table, episode.table.owners()
    outside = np.setdiff1d(np.flatnonzero(table.counts >= 12), owners[episode.support])
    kinds = rng.permutation(outside)[: min(_KINDS, len(outside) // 2)]
    rows = [table.starts[kind] + rng.permutation(table.counts[kind]) for kind in kinds]
    counters = np.concat([each[:_OF_A_KIND] for each in rows])
    is_member, is_other = episode.target >= 0, ~np.isin(owners[episode.query], kinds)
    asked = dataclasses.replace(
        episode, query=np.concat([episode.query, *(each[_OF_A_KIND:] for each in rows)])
    )
    found = []
    for given in (None, table.features(counters)):
        answers = asked.answers(dataclasses.replace(inputs, counter_examples=given))
        count, best = len(is_member), answers.probabilities.argmax(1)
        known, alike = np.split(answers.known_probability, [count])
        found.append(
            [
                np.mean(best[:count] == episode.target, where=is_member),
                answers.known[:count][is_member].mean(),
                auroc(known[is_member], alike),
                auroc(known[is_member], known[~is_member & is_other]),
            ]
        )
    return np.array(found)


def counter_examples() -> Json:
    found: Json = {}
    for name, most in itertools.product(sets.HARD, (1, 10)):
        (table, inputs), rng = tuning.task(DEFAULT_BACKBONE, name), np.random.default_rng(0)
        episodes = sets.with_strangers(table, most)[:_EPISODES]
        figures = np.mean([_with_counters(episode, inputs, rng) for episode in episodes], 0)
        found.setdefault(str(most), {})[name] = figures.tolist()
    return {"examples": found}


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
