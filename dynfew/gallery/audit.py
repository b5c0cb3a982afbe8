"""How good a gallery is, by cross-validation or on held-out photos."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynfew.base.storage import Json
from dynfew.errors import DynfewError, log
from dynfew.features import Features
from dynfew.gallery.budget import budget
from dynfew.gallery.contents import Contents
from dynfew.gallery.inspection_audit import by_product
from dynfew.gallery.prediction import Predictor
from dynfew.gallery.store.changes import recording
from dynfew.gallery.store.records import Quality, StoredExample
from dynfew.gallery.store.tables import transaction
from dynfew.images.reading import File
from dynfew.model.calibration.budget import Stream
from dynfew.model.classifier import Classifier
from dynfew.model.inspection.classifier import Inspection
from dynfew.model.learner import MOST_HELD_OUT, HeldOut
from dynfew.model.rows import by_row, columns
from dynfew.model.versions import originals
from dynfew.sources.folders import read_classes
from dynfew.sources.inspection import Part, parts_in
from dynfew.sources.label_files.columns import is_manifest
from dynfew.sources.label_files.exported import held_out_rows, is_exported
from dynfew.sources.labels import as_text
from dynfew.sources.layout import Layout

_CONFIDENCES = (0.0, 0.5, 0.8, 0.9, 0.95, 0.99)
_MOST_STRANGERS = 2000
_NONE_HELD_OUT = (
    "no class has two different photos, only one class has photos, or the model was trained on them"
)


@dataclasses.dataclass(frozen=True)
class Answer:
    """One image's answer. `source` has its `path`, its `label`, and its `id` if it is enrolled."""

    source: Json
    predicted: str
    probability: float
    known: bool
    verdict: str
    confidence: float
    photo: File | None = None  # if it is held out

    @classmethod
    def of(cls, source: Json, row: Json, photo: File | None = None) -> "Answer":
        label, probability, known = row["label"], row["probability"], row["known"]
        return cls(source, label, probability, known, row["verdict"], row["confidence"], photo)

    @property
    def is_right(self) -> bool:
        return bool(self.predicted == self.source["label"])

    def as_dict(self) -> Json:
        names = "predicted", "probability", "verdict", "confidence"
        return self.source | {name: getattr(self, name) for name in names}


class Tested(NamedTuple):
    """The answers to held-out photos."""

    members: list[Answer]
    strangers: list[Answer]
    extras: Json  # the figures that only an inspection has


def quality(contents: Contents) -> Quality:
    members, strangers = _cross_validate(contents, contents.classifier, MOST_HELD_OUT)
    right = [each.is_right for each in members.values()]
    strangers = strangers if contents.learner.has_stand_ins else []  # Else they are assumed.
    return Quality(_share(right), _share([each.known for each in strangers]))


def audit(predictor: Predictor, contents: Contents, held_out: Tested | None) -> Json:
    """The figures that docs/galleries.md describes, ready for JSON."""
    classifier = predictor.classifier
    validated, stand_ins = _cross_validate(contents, classifier, len(contents.examples))
    members, extras = [*validated.values()], dict[str, Json]()
    strangers = stand_ins if contents.learner.has_stand_ins else []  # Else they are assumed.
    if held_out is not None:
        members, strangers, extras = held_out
    elif not validated:
        raise DynfewError(
            f"{_NONE_HELD_OUT}, so there is nothing to cross-validate: "
            "give held-out photos as --data"
        )
    # Cross-validation stands in for whichever kind the held-out photos lack.
    mixed = members or [*validated.values()], strangers or stand_ins
    stream, photos = _stream(*mixed, contents), len(members) + (len(strangers) if held_out else 0)
    right = [t.is_right for t in members]
    # An inspection gives a good part that it refuses the name of a defect.
    refused = [
        t for t in members if not t.known and (t.is_right or t.predicted not in contents.counts)
    ]
    return extras | {
        "method": "cross-validation" if held_out is None else "held-out",
        "prior": None if classifier.is_validated else _NONE_HELD_OUT,
        "budget": budget(
            stream, classifier, contents.targets, photos, bool(held_out and strangers)
        ),
        "members": len(members),
        "accuracy": _share(right),
        "accuracy_interval": _interval(right),
        "accept_rate": contents.targets.accept_rate,
        "members_accepted": _share([each.known for each in members]),
        "strangers": len(strangers),
        "strangers_accepted": _share([each.known for each in strangers]),
        "classes": _by_class(members, contents.counts),
        "confusions": _confusions(members),
        "coverage": _coverage(stream),
        "errors": _surest_first(
            t for t in members if not t.is_right and t.predicted in contents.counts
        ),
        "refused": _surest_first(refused),
        "admitted": _surest_first(t for t in strangers if held_out and t.known),
        "suspects": _suspects(contents, validated),
    }


def store_threshold(predictor: Predictor, held_out: Path, layout: Layout) -> None:
    """Makes those answers sure that keep to the budget on these photos."""
    contents = predictor.contents()
    members, strangers, _ = on_photos(predictor, held_out, layout, contents)
    strangers = strangers or _cross_validate(contents, predictor.classifier, MOST_HELD_OUT)[1]
    max_error, stream = contents.targets.max_error, _stream(members, strangers, contents)
    # The prior is one more mistake.
    if not (members and (found := stream.lowest_threshold(max_error, stream.weights.max()))):
        raise DynfewError(
            "the threshold is unchanged: these photos show none that keeps to an error of "
            f"{max_error:.1%}. That takes at least {round(1 / max_error)} members that are named "
            "rightly and with more confidence than any mistake. With few strangers it takes more"
        )
    with transaction(predictor.path, write=True) as store, recording(store, "evaluate") as change:
        change.set("threshold", f"{found} {contents.state}")


def _cross_validate(
    contents: Contents, classifier: Classifier, most: int
) -> tuple[dict[int, Answer], list[Answer]]:
    """Members by their row among the learner's photos, and stand-ins for strangers."""
    learner = contents.learner

    def answered(held: HeldOut) -> list[Answer]:
        if not len(held.rows):
            return []
        rows = by_row(columns(classifier, classifier.answers(held.scores, held.best, held.best), 1))
        examples = (contents.examples[row] for row in learner.originals[held.rows])
        return [Answer.of(_source(x), row) for x, row in zip(examples, rows, strict=True)]

    members = learner.members(most)
    strangers = learner.strangers(members, min(most, _MOST_STRANGERS))
    return dict(zip(members.rows.tolist(), answered(members), strict=True)), answered(strangers)


def _source(example: StoredExample) -> Json:
    return {"id": example.id, "label": example.label, "path": example.path}


def _stream(members: list[Answer], strangers: list[Answer], contents: Contents) -> Stream:
    answers = [*members, *strangers]
    return Stream.of(
        np.array([each.confidence * each.known for each in answers]),
        np.array([not each.is_right for each in members] + [True] * len(strangers)),
        np.arange(len(answers)) >= len(members),
        contents.targets.stranger_share,
    )


def on_photos(
    predictor: Predictor,
    data: Path,
    layout: Layout,
    contents: Contents,
    among: Collection[File | None] | None = None,
) -> Tested:
    """On those that are new to the gallery, and `among` any given ones."""
    parts: dict[object, Part] = {}
    sources: list[tuple[str | None, File]]
    if (
        isinstance(predictor.classifier, Inspection)
        and data.is_dir()
        and not any(map(is_manifest, data.iterdir()))
    ):
        parts = {part.file: part for part in parts_in(data, contents.counts, layout)}
        sources = [(part.defect or part.product, part.file) for part in parts.values()]
    elif is_exported(data):
        sources = [*held_out_rows(data, layout, [*contents.counts, *contents.defects])]
    else:
        photos = read_classes(data, layout, "test", [*contents.counts, *contents.defects])
        sources = [(label, path) for label, paths in photos.items() for path in paths]
    sources = [(label, path) for label, path in sources if among is None or path in among]
    answers = predictor([path for _, path in sources], top_k=1, cached=True)
    readable, digests = [], contents.seen.copy()
    for (label, path), (answer, item) in zip(sources, answers, strict=True):
        if item.features is None:
            log.error(f"cannot read {as_text(path)}: {item.error}")
        elif item.digest not in digests:
            digests.add(item.digest)
            readable.append(
                (label or answer.product, path, answer, item.features.without_patches())
            )
    is_new = _are_new([x[0] for x in readable], [x[-1] for x in readable], contents)
    if left_out := len(sources) - sum(is_new):
        log.warning(
            f"left out {left_out} photo(s) that are unreadable, copies of one another, or not new "
            f"to {predictor.path.name} or its model: they are not held out"
        )
    if not any(is_new):
        raise DynfewError(f"none of the photos is both readable and new to {predictor.path.name}")
    members, strangers, inspected = list[Answer](), list[Answer](), []
    for label, path, answer, _ in itertools.compress(readable, is_new):
        source: Json = {"label": label, "path": answer.path} | (
            {"box": answer.box} if answer.box else {}
        )
        is_member = label in contents.counts
        (members if is_member else strangers).append(Answer.of(source, vars(answer), path))
        listed = Part(Path(path), label if is_member else None, None if is_member else label, None)
        inspected += [(parts.get(path, listed), answer)] if answer.product else []
    products = {"products": by_product(inspected, [*contents.defects])} if inspected else {}
    return Tested(members, strangers, products)


def _are_new(labels: list[str | None], photos: list[Features], contents: Contents) -> list[bool]:
    """Whether each photo is a version of no example of its class."""
    known, given = [example.label for example in contents.examples], contents.learner.given
    if not (known and photos):
        return [True] * len(photos)
    _, owners = np.unique([*known, *map(str, labels)], return_inverse=True)
    order = np.argsort(owners, kind="stable")
    order = order[np.isin(owners[order], owners[: len(known)])]
    images, found = Features.concatenate([given, Features.stack(photos)]), np.arange(len(owners))
    classes = np.unique(owners[order], return_inverse=True)[1]
    found[order] = order[originals(images.take(order), classes, None, contents.learner.are_parts)]
    return [*~np.isin(found[len(known) :], found[: len(known)])]


def _share(flags: list[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None


def _interval(right: list[bool]) -> tuple[float, float] | None:
    """Wilson's 95% interval, which stays sound for few answers, and at 0 and 1."""
    from scipy.stats import binomtest

    if not right:
        return None
    low, high = binomtest(sum(right), len(right)).proportion_ci(method="wilson")
    return float(low), float(high)


def _by_class(members: list[Answer], counts: dict[str, int]) -> Json:
    right = collections.defaultdict(list)
    for each in members:
        right[each.source["label"]].append(each.is_right)
    return {
        label: {"examples": count, "tested": len(right[label]), "accuracy": _share(right[label])}
        for label, count in counts.items()
    }


def _confusions(members: list[Answer]) -> list[Json]:
    pairs = collections.Counter((t.source["label"], t.predicted) for t in members if not t.is_right)
    return [
        {"label": label, "predicted": predicted, "count": count}
        for (label, predicted), count in pairs.most_common()
    ]


def _coverage(stream: Stream) -> list[Json]:
    """The error, strangers included, if only the known answers above some confidence are kept."""
    return [
        {
            "least_confidence": least,
            "coverage": stream.automatic(threshold),
            "error": stream.error(threshold),
        }
        for least in _CONFIDENCES
        if stream.automatic(threshold := max(least, 1e-9))
    ]


def _suspects(contents: Contents, validated: dict[int, Answer]) -> list[Json]:
    """Examples that, held out, are accepted into another class with some confidence."""
    return _surest_first(
        dataclasses.replace(each, source=_source(example))
        for example, row in zip(contents.examples, contents.learner.photos, strict=True)
        if (each := validated.get(int(row)))
        and not each.is_right
        and each.known
        and each.probability > 0.7
    )


def _surest_first(answers: Iterable[Answer]) -> list[Json]:
    return [each.as_dict() for each in sorted(answers, key=lambda each: -each.confidence)]
