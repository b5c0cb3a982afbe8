"""Whether the accept rate holds on fresh photos, at any count, and what else is accepted.

usage: python -m experiments.trust [trust] [known]
"""

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from dynfew.base.storage import Json
from dynfew.features import Features
from dynfew.model.classes.background import Background
from dynfew.model.classes.learner import ClassLearner
from dynfew.model.classes.names import Line
from dynfew.model.classifier import SURE, best_class
from dynfew.model.exclusions import EXCLUDED, blank_images
from dynfew.model.fitting import fit, learner_of
from dynfew.model.learner import FitInputs
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.training.evaluation.episodes import Episode
from dynfew.training.examples import Examples
from experiments import common, sets, similarities, tuning
from experiments.measures import auroc
from experiments.names import names_of

_WAYS, _EACH, _STRANGERS = (3, 6, 14), 5, 30
COUNTS = {"1": (1, 1), "2 to 3": (2, 3), "4 or more": (4, 10)}


def _embedded(images: list[np.ndarray]) -> Features:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.png") for index in range(len(images))]
        for image, path in zip(images, paths, strict=True):
            Image.fromarray(image).save(path)
        return sets.embed(DEFAULT_BACKBONE, {"blank": [*paths]})


def _fresh_blanks() -> list[np.ndarray]:
    """Other sizes, colours and noises than those that a gallery knows."""
    rng = np.random.default_rng(99)
    colours = (255, 255, 255), (0, 0, 0), (200, 200, 200), (30, 160, 60), (245, 225, 180)
    shapes = (100, 150, 3), (256, 256, 3), (480, 640, 3), (300, 300)
    plain = [np.full((300, 400, 3), colour, np.uint8) for colour in colours]
    gaussian = rng.normal(128, 40, (224, 224, 3)).clip(0, 255).astype(np.uint8)
    return [*plain, gaussian, *(rng.integers(256, size=s, dtype=np.uint8) for s in shapes)]


def _galleries(table: Examples) -> Iterator[tuple[str, Episode]]:
    for ways in _WAYS:
        for kind, most in (("1 to 10 examples", 10), ("1 to 3", 3), ("All have 1", 1)):
            for episode in sets.episodes(table, ways, most, _EACH, 10 * ways + most, _STRANGERS):
                yield kind, episode
                if most == 10:
                    yield "All but one have 1", sets.lopsided(episode)


def _unrelated(name: str) -> Features:
    """A few images of every other set."""
    tables = (sets.raw(DEFAULT_BACKBONE, other) for other in sets.others(name))
    return Features.concatenate(
        [x.features(slice(None, None, len(x.rows) // 3 + 1)) for x in tables]
    )


@functools.cache
def _blanks() -> tuple[Features, Features]:
    return _embedded(blank_images()), _embedded(_fresh_blanks())


def _task(name: str) -> tuple[Examples, FitInputs, list[Features]]:
    """With unrelated photos, and fresh blanks."""
    (table, inputs), (blanks, fresh) = tuning.task(DEFAULT_BACKBONE, name, False), _blanks()
    projection = similarities.projection(DEFAULT_BACKBONE, name)
    outsiders = [sets.projected(each, *projection) for each in (_unrelated(name), fresh)]
    return table, dataclasses.replace(inputs, blanks=blanks.vector), outsiders


def _ablated(episode: Episode, inputs: FitInputs, outsiders: list[Features]) -> Json:
    """For each part left out: strangers' AUROC, and the outsiders accepted with 95% of members."""
    learner = ClassLearner(episode.table.features(episode.support), episode.owners, inputs)
    head, images = (
        learner.head(),
        Features.concatenate([episode.table.features(episode.query), *outsiders]),
    )
    queries, is_blank = head.describe(images), learner.exclusions(images.vector)
    no_names = head.names._replace(membership=Line(*0 * np.array(head.names.membership)))
    heads = {
        "Nothing": head,
        "The ridge's score": head._replace(
            ridge=head.ridge._replace(weights=0 * head.ridge.weights)
        ),
        "Hilliard's logit": head._replace(network=head.network.rescaled(0, 0)),
        "The names": head._replace(names=no_names),
        "The background": head._replace(background=Background.none()),
        "The blanks": head,
    }
    best, found = best_class(head.scores(queries)), {}
    for part, each in heads.items():
        values = np.where(
            is_blank & (part != "The blanks"), EXCLUDED, each.membership(queries, best)
        )
        own, *others = np.split(values, np.cumsum([len(episode.query), len(outsiders[0].vector)]))
        members, strangers = own[episode.target >= 0], own[episode.target < 0]
        least = max(np.quantile(members, 0.05), EXCLUDED / 2)
        found[part] = [auroc(members, strangers), *(np.mean(x >= least) for x in others)]
    return found


def known() -> Json:
    """Each part of a membership is left out in turn, in galleries whose names count."""
    found: Json = {}
    for name in sets.ALL:
        (table, inputs, outsiders), vectors = _task(name), sets.name_vectors(name)
        episodes = [
            episode
            for ways, most in itertools.product(_WAYS, (1, 10))
            for episode in sets.episodes(table, ways, most, 3, ways + most, _STRANGERS)
        ]
        rows = [
            _ablated(x, dataclasses.replace(inputs, names=names_of(x, vectors)), outsiders)
            for x in episodes
        ]
        for part in rows[0]:
            found.setdefault(part, {})[name] = np.mean([row[part] for row in rows], 0).tolist()
    return {"parts": found}


def trust() -> Json:
    rows = []
    for name in sets.ALL:
        table, inputs, outsiders = _task(name)
        for kind, episode in _galleries(table):
            learner = learner_of(table.features(episode.support), episode.owners, inputs)
            classifier, member = fit(learner), episode.target >= 0
            known = classifier(table.features(episode.query)).known
            counts = np.bincount(episode.owners)[episode.target[member]]
            unrelated, blank = map(classifier, outsiders)
            others = unrelated.known, unrelated.verdict == SURE, blank.known
            rows.append((name, kind, counts, known[member], known[~member], *others))
    return {
        "by_kind": {
            k: _figures([r[2:] for r in rows if r[1] == k])
            for k in dict.fromkeys(r[1] for r in rows)
        },
        "by_set": {
            name: {
                k: _figures([r[2:] for r in rows if r[:2] == (name, k)])
                for k in ("1 to 10 examples", "All have 1")
            }
            for name in sets.ALL
        },
    }


def _figures(galleries: list[tuple[np.ndarray, ...]]) -> Json:
    counts, members, strangers, unrelated, sure, blanks = map(
        np.concat, zip(*galleries, strict=True)
    )
    groups = {name: members[(counts >= a) & (counts <= b)] for name, (a, b) in COUNTS.items()}
    return {
        "members": members.mean(),
        "by_count": {name: group.mean() for name, group in groups.items() if len(group)},
        "at_85": np.mean([each[1].mean() >= 0.85 for each in galleries]),
        "strangers": strangers.mean(),
        "unrelated": unrelated.mean(),
        "unrelated_sure": sure.mean(),
        "blanks": blanks.mean(),
    }


if __name__ == "__main__":
    common.main({"trust": trust, "known": known})
