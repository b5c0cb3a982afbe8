"""What a pile of unlabelled photos is worth, on the hard sets: to choose from, and in the fit.

usage: python -m experiments.piles [suggestions] [piles]
"""

import dataclasses
import itertools
import tempfile
from pathlib import Path

import numpy as np

from dynfew.base.storage import Json
from dynfew.labelling import picking
from dynfew.model.fitting import fit, learner_of
from dynfew.model.learner import FitInputs
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.training.evaluation.benchmark import mean_and_interval
from dynfew.training.evaluation.episodes import Episode
from dynfew.training.examples import Examples
from experiments import common, sets, tuning

_DRAWS, _QUERIES = 8, 5


def _classes(table: Examples, rng: np.random.Generator) -> list[np.ndarray]:
    """The rows of each class that is large enough. Both are shuffled."""
    usable = rng.permutation(np.flatnonzero(table.counts >= 16))
    return [table.starts[index] + rng.permutation(table.counts[index]) for index in usable]


def _episode(table: Examples, support: list[np.ndarray], query: list[np.ndarray]) -> Episode:
    owners, target = (np.repeat(np.arange(len(x)), [*map(len, x)]) for x in (support, query))
    return Episode(table, np.concat(support), owners, np.concat(query), target)


def _first_labels(table: Examples, inputs: FitInputs, rng: np.random.Generator) -> list[float]:
    """Accuracy over all classes after two labels a class on average: suggested, and random."""
    classes = _classes(table, rng)[:14]
    pile = np.concat([c[_QUERIES:] for c in classes])
    query = np.concat([c[:_QUERIES] for c in classes])
    rows, _ = picking.clustering_features(table.features(pile), inputs.verifier.similarity)
    suggested = pile[[pick.row for pick in picking.typical(rows, 2 * len(classes))]]
    found = []
    for labelled in map(np.sort, (suggested, rng.choice(pile, len(suggested), replace=False))):
        names, owners = np.unique(table.owners()[labelled], return_inverse=True)
        answers = Episode(table, labelled, owners, query, query).answers(inputs)
        found.append(
            float(np.mean(names[answers.probabilities.argmax(1)] == table.owners()[query]))
        )
    return found


def _finds_a_new_class(table: Examples, inputs: FitInputs, rng: np.random.Generator) -> bool:
    new, *classes = _classes(table, rng)[:11]
    support = [rows[: rng.integers(1, 6)] for rows in classes]
    others = np.concat([rows[5:] for rows in classes])[: 9 * len(new)]
    pile = np.concat([others, new[: len(others) // 9]])
    episode = _episode(table, support, support)
    learner = learner_of(table.features(episode.support), episode.owners, inputs)
    classifier = fit(learner, [*map(str, range(len(classes)))])
    rows, _ = picking.clustering_features(table.features(pile), inputs.verifier.similarity)
    picks = picking.for_a_gallery(
        rows, 10, classifier.labels, lambda some: classifier(table.features(pile[some]))
    )
    return any(pick.row >= len(others) for pick in picks)


def suggestions() -> Json:
    found = {}
    for name in sets.HARD:
        task, rng = tuning.task(DEFAULT_BACKBONE, name), np.random.default_rng(0)
        suggested, random = np.mean([_first_labels(*task, rng) for _ in range(_DRAWS)], 0)
        new = np.mean([_finds_a_new_class(*task, rng) for _ in range(_DRAWS)])
        found[name] = {"suggested": suggested, "random": random, "new_class": new}
    return {"sets": found}


def _with_pile(
    table: Examples, most: int, messy: bool, rng: np.random.Generator
) -> tuple[Episode, np.ndarray]:
    """A `messy` pile has classes in sizes from 10 to 1, and a third of it is strangers."""
    classes = _classes(table, rng)
    ways = min(10, len(classes) * 2 // 3 if messy else len(classes))
    parts = [
        np.split(rows, np.cumsum([rng.integers(1, most + 1), _QUERIES])) for rows in classes[:ways]
    ]
    support, query, spare = map(list, zip(*parts, strict=True))
    if messy:
        shares = np.geomspace(1, 0.1, ways)
        spare = [
            rows[: max(1, round(len(rows) * s))] for rows, s in zip(spare, shares, strict=True)
        ]
        spare.append(rng.permutation(np.concat(classes[ways:]))[: sum(map(len, spare)) // 2])
    return _episode(table, support, query), np.concat(spare)


def _by_peers(table: Examples, draws: list[tuple[Episode, np.ndarray]]) -> Json:
    arrays = {"rows": table.rows, "episodes": np.array(len(draws))}
    for index, (episode, pile) in enumerate(draws):
        parts = {name: getattr(episode, name) for name in ("support", "owners", "query", "target")}
        arrays |= {f"{index}/{name}": part for name, part in (parts | {"pile": pile}).items()}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "task.npz"), allow_pickle=False, **arrays)
        return common.run_peer("transductive", path)


def piles() -> Json:
    found: Json = {}
    for most, messy, name in itertools.product((1, 10), (False, True), sets.HARD):
        (table, inputs), rng = tuning.task(DEFAULT_BACKBONE, name), np.random.default_rng(0)
        draws = [_with_pile(table, most, messy, rng) for _ in range(_DRAWS * (1 + messy))]
        alone = np.array([episode.accuracy(inputs) for episode, _ in draws])
        answers = [e.answers(dataclasses.replace(inputs, pile=table.features(p))) for e, p in draws]
        helped = [
            np.mean(a.probabilities.argmax(1) == e.target)
            for a, (e, _) in zip(answers, draws, strict=True)
        ]
        found.setdefault(f"{most} {'messy' if messy else 'clean'}", {})[name] = {
            "alone": alone.mean(),
            "gain": mean_and_interval(helped - alone),
            "accepted": np.mean([each.known.mean() for each in answers]),
            "peers": _by_peers(table, draws),
        }
    return {"piles": found}


if __name__ == "__main__":
    common.main({"suggestions": suggestions, "piles": piles})
