"""`evaluate --curve`: the curve of a gallery, and the remedies that are likely to help it.

The rules go by the error that is left and by the number of examples, and `experiments.advice`
checks them. The curve's own slope is too noisy: flat curves gained as much as steep ones.
"""

import collections
import math
import statistics

import numpy as np

from dynfew.backbones.weights import catalogue
from dynfew.base.storage import Json
from dynfew.errors import DynfewError, some
from dynfew.features import Features
from dynfew.gallery.audit import Tested
from dynfew.gallery.contents import Contents
from dynfew.gallery.curve import Test, measure
from dynfew.gallery.prediction import Predictor
from dynfew.model.calibration.budget import Stream
from dynfew.model.classifier import SURE, VERDICTS
from dynfew.settings import Targets

FEW_EXAMPLES = 3  # With more a class than this, names add little.
_ENOUGH_TO_TRAIN = 10
_GOOD_ACCURACY, _MOSTLY_SURE = 0.97, 0.8
_MOST_NAMED = 5


def curve(predictor: Predictor, contents: Contents, tested: Tested | None) -> Json:
    learner, labels = contents.learner, contents.labels
    if predictor.classifier.kind == "inspection" or learner.classes < 2:
        raise DynfewError("--curve is for a classifier with photos of two classes or more")
    test = None if tested is None else _test(predictor, tested)
    if test and not np.isin(test.truth, range(learner.classes)).any():
        raise DynfewError("--curve needs held-out photos of the gallery's classes")
    points, neediest = measure(learner, predictor.classifier, contents.targets, test)
    count = min(_MOST_NAMED, math.ceil(len(labels) / 3))  # Those without photos come first.
    classes = [*labels[learner.classes :], *(labels[x] for x in neediest)][:count]
    examples, model, remedies = statistics.median(contents.counts.values()), contents.model, {}
    if tested and (kinds := _misleading(tested, contents.targets)):
        remedies["strangers"] = (
            f"counter-examples should turn away {some(kinds, 3)}: enrol others as --strangers"
        )
    if needs_photos(points[-1]):
        remedies["photos"] = f"more photos should help, most of all of {', '.join(classes)}"
        if (
            examples <= FEW_EXAMPLES
            and learner.inputs.names is None
            and catalogue.with_text_tower(model.spec)
        ):
            remedies["names"] = (
                "names should help if the labels are everyday words: `enroll --names`"
            )
    can_train = examples >= _ENOUGH_TO_TRAIN and learner.is_fresh.all()
    if points[-1]["accuracy"] < _GOOD_ACCURACY and can_train:
        remedies["train"] = "there are enough examples for `train --gallery` to help"
    summary = [*remedies.values()] or ["little is left to gain on such photos"]
    return {"points": points, "needs_photos": classes, "remedies": [*remedies], "summary": summary}


def needs_photos(point: Json) -> bool:
    return bool(point["accuracy"] < _GOOD_ACCURACY or point["automatic"] < _MOSTLY_SURE)


def needs_counter_examples(verdicts: np.ndarray, is_stranger: np.ndarray, targets: Targets) -> bool:
    """Whether most strangers are accepted, or the sure ones use half of the budget."""
    stream = Stream.of(verdicts == SURE, is_stranger, is_stranger, targets.stranger_share)
    most_pass = 2 * np.count_nonzero(verdicts[is_stranger]) > is_stranger.sum()
    return bool(most_pass or (stream.error(1) or 0) > targets.max_error / 2)


def _misleading(tested: Tested, targets: Targets) -> list[str]:
    """The kinds of strangers that are accepted, the most often first, if they matter."""
    verdicts = np.array([VERDICTS.index(x.verdict) for x in (*tested.members, *tested.strangers)])
    is_stranger = np.arange(len(verdicts)) >= len(tested.members)
    kinds = collections.Counter(each.source["label"] for each in tested.strangers if each.known)
    matter = needs_counter_examples(verdicts, is_stranger, targets)
    return [label for label, _ in kinds.most_common() if matter]


def _test(predictor: Predictor, tested: Tested) -> Test:
    answers = [*tested.members, *tested.strangers]
    numbers = {label: number for number, label in enumerate(predictor.labels)}
    items = predictor.embedded([x.photo for x in answers if x.photo], exact=False, cached=True)
    found = [(x.features, each) for x, each in zip(items, answers, strict=True) if x.features]
    truth = np.array([numbers.get(each.source["label"], -1) for _, each in found])
    return Test(Features.stack([features for features, _ in found]), truth)
