"""How good a gallery is, by cross-validation or on held-out photos."""

import collections
import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dynfew.base.storage import Json
from dynfew.errors import DynfewError, log
from dynfew.gallery.budget import budget
from dynfew.gallery.contents import NO_TRIALS, Contents
from dynfew.gallery.copies import copies_an_example
from dynfew.gallery.inspection_audit import by_product
from dynfew.gallery.prediction import Predictor
from dynfew.gallery.store.changes import recording
from dynfew.gallery.store.records import Quality
from dynfew.gallery.store.tables import transaction
from dynfew.images.reading import File
from dynfew.model.calibration.budget import Stream
from dynfew.model.calibration.folds import member_folds
from dynfew.model.classifier import Answers, Classifier
from dynfew.model.inspection.classifier import Inspection
from dynfew.sources.folders import read_classes
from dynfew.sources.inspection import Part, parts_in
from dynfew.sources.label_files.columns import is_manifest
from dynfew.sources.labels import as_text
from dynfew.sources.layout import Layout

_CONFIDENCES = (0.0, 0.5, 0.8, 0.9, 0.95, 0.99)
_MOST_STRANGERS = 2000
_QUICK_TRIALS = 1000


@dataclasses.dataclass(frozen=True)
class _Trial:
    """One image's answer. `source` has its `path`, its `label`, and its `id` if it is enrolled."""

    source: Json
    predicted: str
    probability: float
    accepted: bool
    verdict: str
    confidence: float

    @property
    def is_right(self) -> bool:
        return bool(self.predicted == self.source["label"])

    def as_dict(self) -> Json:
        names = "predicted", "probability", "verdict", "confidence"
        return self.source | {name: getattr(self, name) for name in names}


def quality(contents: Contents) -> Quality:
    members, strangers = _cross_validate(contents, contents.classifier, _QUICK_TRIALS)
    right = [trial.is_right for trial in members.values()]
    return Quality(_share(right), _share([trial.accepted for trial in strangers]))


def audit(predictor: Predictor, held_out: Path | None, layout: Layout) -> Json:
    """The figures that docs/galleries.md describes, ready for JSON."""
    contents, classifier = predictor.contents(), predictor.classifier
    validated, stand_ins = _cross_validate(contents, classifier, None)
    members, strangers, extras = [*validated.values()], stand_ins, dict[str, Json]()
    if held_out is not None:
        members, strangers, extras = _on_photos(predictor, held_out, layout, contents)
    elif not validated:
        raise DynfewError(
            f"{NO_TRIALS}, so there is nothing to cross-validate: give held-out photos as --data"
        )
    # Cross-validation stands in for whichever kind the held-out photos lack.
    mixed = members or [*validated.values()], strangers or stand_ins
    stream, photos = _stream(*mixed, contents), len(members) + (len(strangers) if held_out else 0)
    right = [t.is_right for t in members]
    # An inspection gives a good part that it refuses the name of a defect.
    refused = [
        t for t in members if not t.accepted and (t.is_right or t.predicted not in contents.counts)
    ]
    return extras | {
        "method": "cross-validation" if held_out is None else "held-out",
        "prior": None if classifier.has_trials else NO_TRIALS,
        "budget": budget(
            stream, classifier, contents.targets, photos, bool(held_out and strangers)
        ),
        "members": len(members),
        "accuracy": _share(right),
        "accuracy_interval": _interval(right),
        "accept_rate": contents.targets.accept_rate,
        "members_accepted": _share([trial.accepted for trial in members]),
        "strangers": len(strangers),
        "strangers_accepted": _share([trial.accepted for trial in strangers]),
        "classes": _by_class(members, contents.counts),
        "confusions": _confusions(members),
        "coverage": _coverage(stream, [*mixed[0], *mixed[1]]),
        "errors": _surest_first(
            t for t in members if not t.is_right and t.predicted in contents.counts
        ),
        "refused": _surest_first(refused),
        "admitted": _surest_first(t for t in strangers if held_out and t.accepted),
        "suspects": _suspects(contents, validated),
    }


def store_threshold(predictor: Predictor, held_out: Path, layout: Layout) -> None:
    """Makes those answers sure that keep to the budget on these photos."""
    contents = predictor.contents()
    members, strangers, _ = _on_photos(predictor, held_out, layout, contents)
    strangers = strangers or _cross_validate(contents, predictor.classifier, _QUICK_TRIALS)[1]
    max_error = contents.targets.max_error
    if (
        not members
        or (found := _stream(members, strangers, contents).lowest_threshold(max_error)) is None
    ):
        raise DynfewError(
            "the threshold is unchanged: these photos show none that keeps to an error of "
            f"{max_error:.1%}. That takes at least {round(1 / max_error)} members that are named "
            "rightly and with more confidence than any mistake. With few strangers it takes more"
        )
    with transaction(predictor.path, write=True) as store, recording(store, "evaluate") as change:
        change.set("threshold", f"{found} {contents.state}")


def _cross_validate(
    contents: Contents, classifier: Classifier, most: int | None
) -> tuple[dict[int, _Trial], list[_Trial]]:
    """Members by their row among the distinct examples, and stand-ins for strangers."""
    learner, labels = contents.learner, classifier.labels
    examples = dict(
        zip(learner.distinct_index[::-1].tolist(), contents.examples[::-1], strict=True)
    )

    def trials(rows: np.ndarray, answers: Answers, is_member: bool) -> list[_Trial]:
        found = []
        for row, *parts in zip(rows.tolist(), *answers, strict=True):
            answer = Answers(*parts)
            source = {n: getattr(examples[row], n) for n in ("id", "label", "path")}
            shares = answer.probabilities
            label = labels[shares.argmax()] if is_member else ""
            verdict = classifier.verdicts[answer.verdict], float(answer.confidence)
            found.append(_Trial(source, label, float(shares.max()), bool(answer.known), *verdict))
        return found

    members: dict[int, _Trial] = {}
    strangers, groups = [], learner.groups
    if not classifier.has_trials and len(groups) > learner.classes > 1:
        log.warning(
            "each class's photos are near copies of one another, which flatters the figures"
        )
        groups = np.arange(len(groups))
    for held in learner.held_out(member_folds(learner.owners, groups, most)):
        answers = classifier.answers(held.queries, held.scores, best := held.membership(), best)
        members.update(zip(held.rows.tolist(), trials(held.rows, answers, True), strict=True))
        # Neither of two classes can be left out, so the score for the other stands in.
        if learner.classes == 2 and not isinstance(classifier, Inspection):
            other = held.membership(1 - learner.owners[held.rows])
            strangers += trials(
                held.rows, classifier.answers(held.queries, held.scores, other, other), False
            )
    most = most or _MOST_STRANGERS
    for held in learner.as_strangers(most):
        answers = classifier.answers(held.queries, held.scores, best := held.membership(), best)
        strangers += trials(held.rows, answers, False)
    return members, strangers


def _stream(members: list[_Trial], strangers: list[_Trial], contents: Contents) -> Stream:
    trials = [*members, *strangers]
    return Stream(
        np.array([trial.confidence * trial.accepted for trial in trials]),
        np.array([not trial.is_right for trial in members] + [True] * len(strangers)),
        np.arange(len(trials)) >= len(members),
        contents.targets.stranger_share if members and strangers else float(not members),
    )


def _on_photos(
    predictor: Predictor, data: Path, layout: Layout, contents: Contents
) -> tuple[list[_Trial], list[_Trial], Json]:
    """Members, strangers, and the figures that only an inspection has."""
    parts: dict[object, Part] = {}
    sources: list[tuple[str | None, File]]
    if (
        isinstance(predictor.classifier, Inspection)
        and data.is_dir()
        and not any(map(is_manifest, data.iterdir()))
    ):
        parts = {part.file: part for part in parts_in(data, contents.counts, layout)}
        sources = [(part.defect or part.product, part.file) for part in parts.values()]
    else:
        photos = read_classes(data, layout, "test", [*contents.counts, *contents.defects])
        sources = [(label, path) for label, paths in photos.items() for path in paths]
    answers = predictor([path for _, path in sources], top_k=1, cached=True)
    trials, inspected, digests, seen, repeats = [], [], set(), 0, 0
    for (label, path), (answer, item) in zip(sources, answers, strict=True):
        if item.features is None:
            log.error(f"cannot read {as_text(path)}: {item.error}")
        elif item.digest in contents.digests or (
            # An inspection's parts, from one fixture, can be as alike as copies.
            not answer.product and copies_an_example(path, answer, predictor.path)
        ):
            seen += 1
        elif item.digest in digests:
            repeats += 1
        else:
            digests.add(item.digest)
            source: Json = {"label": label or answer.product, "path": answer.path}
            source |= {"box": answer.box} if answer.box else {}
            verdict = str(answer.verdict), float(answer.confidence or 0)
            trials.append(_Trial(source, *answer.top[0], bool(answer.known), *verdict))
            is_good = source["label"] in contents.counts
            listed = Part(Path(path), label if is_good else None, None if is_good else label, None)
            inspected += [(parts.get(path, listed), answer)] if answer.product else []
    if seen:
        log.warning(
            f"left out {seen} photo(s) that are enrolled or copies of examples, and so not held out"
        )
    if repeats:
        log.warning(f"left out {repeats} copies of other photos, which are no further evidence")
    if not trials:
        raise DynfewError("none of the photos is both readable and new to the gallery")
    members = [trial for trial in trials if trial.source["label"] in contents.counts]
    strangers = [trial for trial in trials if trial.source["label"] not in contents.counts]
    return (
        members,
        strangers,
        {"products": by_product(inspected, [*contents.defects])} if inspected else {},
    )


def _share(flags: list[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None


def _interval(right: list[bool]) -> tuple[float, float] | None:
    """Wilson's 95% interval, which stays sound for few trials, and at 0 and 1."""
    from scipy.stats import binomtest

    if not right:
        return None
    low, high = binomtest(sum(right), len(right)).proportion_ci(method="wilson")
    return float(low), float(high)


def _by_class(members: list[_Trial], counts: dict[str, int]) -> Json:
    right = collections.defaultdict(list)
    for trial in members:
        right[trial.source["label"]].append(trial.is_right)
    return {
        label: {"examples": count, "tested": len(right[label]), "accuracy": _share(right[label])}
        for label, count in counts.items()
    }


def _confusions(members: list[_Trial]) -> list[Json]:
    pairs = collections.Counter((t.source["label"], t.predicted) for t in members if not t.is_right)
    return [
        {"label": label, "predicted": predicted, "count": count}
        for (label, predicted), count in pairs.most_common()
    ]


def _coverage(stream: Stream, trials: list[_Trial]) -> list[Json]:
    """The error, strangers included, if only the known answers above some confidence are kept."""
    probabilities = np.array([trial.probability for trial in trials])
    return [
        {
            "least_confidence": least,
            "coverage": stream.automatic(threshold),
            "error": stream.error(threshold),
            "least_probability": float(probabilities[stream.confidence >= threshold].min()),
        }
        for least in _CONFIDENCES
        if stream.automatic(threshold := max(least, 1e-9))
    ]


def _suspects(contents: Contents, validated: dict[int, _Trial]) -> list[Json]:
    """Examples that, held out, are accepted into another class with some confidence."""
    return _surest_first(
        dataclasses.replace(
            trial, source={"id": example.id, "label": example.label, "path": example.path}
        )
        for example, row in zip(contents.examples, contents.learner.distinct_index, strict=True)
        if (trial := validated.get(int(row)))
        and not trial.is_right
        and trial.accepted
        and trial.probability > 0.7
    )


def _surest_first(trials: Iterable[_Trial]) -> list[Json]:
    return [trial.as_dict() for trial in sorted(trials, key=lambda trial: -trial.confidence)]
