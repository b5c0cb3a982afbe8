"""Whether a gallery keeps to its error budget: the figures, and the same in words."""

from dynfew.base.storage import Json
from dynfew.model.calibration.budget import Stream
from dynfew.model.classifier import Classifier
from dynfew.settings import Targets


def budget(
    stream: Stream, classifier: Classifier, targets: Targets, photos: int, strangers_are_real: bool
) -> Json:
    """Of the answers in the `stream`, `photos` are to real photos, and the rest stand in."""
    threshold = float(classifier.calibration.sure)
    error, bound = stream.error(threshold), stream.upper_bound(threshold)
    figures: Json = {
        "max_error": targets.max_error,
        "stranger_share": round(float(stream.weights @ stream.is_stranger), 6),
        "strangers_are_real": strangers_are_real,
        "threshold": min(threshold, 1),
        "automatic": stream.automatic(threshold),
        "error": error,
        "upper_bound": None if error is None else bound,
        "holds": None if error is None else error <= targets.max_error,
        "is_proven": bound <= targets.max_error,
        "photos_for_a_proof": stream.more_for_a_proof(threshold, targets.max_error, photos),
    }
    return figures | {"summary": _in_words(figures, classifier, targets)}


def _in_words(figures: Json, classifier: Classifier, targets: Targets) -> list[str]:
    sure, doubt = classifier.verdicts[-1], classifier.doubt
    share, others = figures["stranger_share"], "defects" if sure == "good" else "strangers"
    lines = [f"{sure}: {figures['automatic']:.1%} of photos, if {share:.0%} are {others}"]
    if figures["error"] is None:
        return [*lines, doubt or "with more examples, or a larger --max_error, some will be"]
    lines.append(
        f"wrong among those: {figures['error']:.1%} "
        f"(at most {figures['upper_bound']:.1%}, with 95% confidence)"
    )
    more = figures["photos_for_a_proof"]
    if figures["is_proven"]:
        state = "holds"
    elif not figures["holds"]:
        state = f"does NOT hold: add examples or --{others}, or use --set_threshold with --data"
    elif more:
        state = f"seems to hold: a proof would take about {more:,} more photos like these"
    else:
        state = "seems to hold, but too narrowly to prove"
    lines.append(f"the budget of {targets.max_error:.1%} {state}")
    if targets.stranger_share and not figures["strangers_are_real"]:
        stand_ins = "enrolled photos stood in" if share else "none are counted"
        lines.append(f"no real {others} were tested, so {stand_ins}: give --data with some")
    return lines
