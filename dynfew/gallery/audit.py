"""How good a gallery is, by cross-validation or on held-out photos."""

import collections
import dataclasses

import numpy as np

from dynfew.data.folders import ImageSet, as_text
from dynfew.data.streams import chunks
from dynfew.errors import DynfewError, log
from dynfew.evaluation.metrics import wilson_interval
from dynfew.gallery.prediction import Predictor
from dynfew.gallery.store import Example, transaction
from dynfew.metric.fitting import folds
from dynfew.metric.groups import Groups
from dynfew.metric.whitening import fit_whitening
from dynfew.model.classifier import Enroller
from dynfew.storage import Json

_COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.5)
_CHUNK = 1000


@dataclasses.dataclass(frozen=True)
class _Trial:
    """One image's answer. `truth` is -1 for a stranger."""

    truth: int
    answer: int
    probability: float
    accepted: bool
    rival_accepted: bool  # Whether it would be accepted if its class were not enrolled.


def audit(predictor: Predictor, held_out: ImageSet | None) -> Json:
    """The figures that docs/galleries.md describes, ready for JSON."""
    enroller = Enroller(predictor.network.head, trained=True)
    with transaction(predictor.path) as store:
        if store.get("revision") != predictor.revision:
            raise DynfewError("the gallery changed while it was being read: try again")
        examples, counts, digests = store.examples(), store.counts(), store.labels_by_digest()
        merged, merged_into = enroller.prepared(store.features())
        accept_rate = store.get("accept_rate")
    validated = _cross_validate(predictor, enroller, merged)
    if held_out is not None:
        trials = _on_photos(predictor, held_out, set(digests))
        strangers = [trial.accepted for trial in trials if trial.truth < 0]
    elif not validated:
        raise DynfewError(
            "no class has two distinct examples, so there is nothing to cross-validate: "
            "give held-out photos as --data"
        )
    else:
        trials = list(validated.values())
        strangers = [trial.rival_accepted for trial in trials if len(counts) > 1]
    members = [trial for trial in trials if trial.truth >= 0]
    right = [trial.answer == trial.truth for trial in members]
    return {
        "method": "cross-validation" if held_out is None else "held-out",
        "prior": predictor.enrolled.fit.prior,
        "members": len(members),
        "accuracy": _share(right),
        "accuracy_interval": wilson_interval(sum(right), len(right)) if right else None,
        "accept_rate": accept_rate,
        "members_accepted": _share([trial.accepted for trial in members]),
        "strangers": len(strangers),
        "strangers_accepted": _share(strangers),
        "classes": _by_class(members, counts),
        "confusions": _confusions(members, predictor.labels),
        "coverage": _coverage(members),
        "suspects": _suspects(
            examples, [validated.get(row) for row in merged_into], predictor.labels
        ),
    }


def _trials(predictor: Predictor, scores: np.ndarray, truth: np.ndarray) -> list[_Trial]:
    """From scores [Q, C]."""
    calibration, best = predictor.enrolled.fit.calibration, scores.max(1)
    probability = 1 / np.exp(calibration.temperature * (scores - best[:, None])).sum(1)
    rival = np.where(truth[:, None] == np.arange(scores.shape[1]), -np.inf, scores).max(1)
    columns = (
        truth,
        scores.argmax(1),
        probability,
        best >= calibration.threshold,
        rival >= calibration.threshold,
    )
    return [_Trial(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def _cross_validate(predictor: Predictor, enroller: Enroller, merged: Groups) -> dict[int, _Trial]:
    """By row of `merged`."""
    fit = predictor.enrolled.fit
    trials: dict[int, _Trial] = {}
    for fold in folds(merged):
        rest = merged.without(fold)
        [whitening] = fit_whitening(rest, (fit.shrinkage,))
        for rows in chunks(fold, _CHUNK):
            scores = whitening.scores(merged.rows[rows], rest)
            if fit.weight:
                scores += fit.weight * enroller.correction(merged.rows[rows], rest)
            trials.update(zip(rows, _trials(predictor, scores, merged.owners[rows]), strict=True))
    return trials


def _on_photos(predictor: Predictor, photos: ImageSet, enrolled: set[str]) -> list[_Trial]:
    index = {label: position for position, label in enumerate(predictor.labels)}
    sources = [(index.get(label, -1), path) for label, paths in photos.items() for path in paths]
    embedded = predictor.embedder(exact=False)([path for _, path in sources], cached=True)
    trials, seen = [], 0
    for (truth, path), item in zip(sources, embedded, strict=True):
        if item.features is None:
            log.error(f"cannot read {as_text(path)}: {item.error}")
        elif item.digest in enrolled:
            seen += 1
        else:
            scores = predictor.classifier.scores(item.features[None]).numpy()
            trials += _trials(predictor, scores, np.array([truth]))
    if seen:
        log.warning(f"left out {seen} photo(s) that are enrolled, and so are not held out")
    if not trials:
        raise DynfewError("none of the photos is both readable and new to the gallery")
    return trials


def _share(flags: list[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None


def _by_class(members: list[_Trial], counts: dict[str, int]) -> Json:
    right = collections.defaultdict(list)
    for trial in members:
        right[trial.truth].append(trial.answer == trial.truth)
    return {
        label: {"examples": count, "tested": len(right[i]), "accuracy": _share(right[i])}
        for i, (label, count) in enumerate(counts.items())
    }


def _confusions(members: list[_Trial], labels: list[str]) -> list[Json]:
    pairs = collections.Counter((t.truth, t.answer) for t in members if t.answer != t.truth)
    return [
        {"label": labels[truth], "predicted": labels[answer], "count": count}
        for (truth, answer), count in pairs.most_common()
    ]


def _coverage(members: list[_Trial]) -> list[Json]:
    """The error if only the most confident answers are kept."""
    ranked = sorted(members, key=lambda trial: -trial.probability)
    return [
        {
            "coverage": kept / len(ranked),
            "least_probability": ranked[kept - 1].probability,
            "error": _share([trial.answer != trial.truth for trial in ranked[:kept]]),
        }
        for kept in sorted({round(share * len(ranked)) for share in _COVERAGES} - {0}, reverse=True)
    ]


def _suspects(
    examples: list[Example], trials: list[_Trial | None], labels: list[str]
) -> list[Json]:
    """Examples that, held out, are accepted into another class with some confidence."""
    found: list[Json] = [
        example._asdict() | {"predicted": labels[trial.answer], "probability": trial.probability}
        for example, trial in zip(examples, trials, strict=True)
        if trial and trial.answer != trial.truth and trial.accepted and trial.probability > 0.7
    ]
    return sorted(found, key=lambda suspect: -suspect["probability"])
