"""Compares two galleries on the same held-out photos, with paired intervals."""

import numpy as np

from dynfew.base.storage import Json
from dynfew.gallery.audit import Answer, Tested
from dynfew.settings import Targets

_DRAWS = 20_000
_NAMES = {"accuracy": "accuracy", "automatic": "sure", "error": "wrong among those"}
# An answer has one of four outcomes, from the worst to the best.
_IS_RIGHT, _IS_SURE = np.array([[0, 0, 1, 1], [1, 0, 0, 1]], bool)
# On the outcomes of a pair of answers, to members and to strangers. It is worth one member that
# only this gallery names rightly and one that only the other does, so a few photos prove nothing.
_PRIOR = np.array([np.ones((4, 4)), np.outer(~_IS_RIGHT, ~_IS_RIGHT)]) / 4


def compare(own: Tested, other: Tested, name: str, targets: Targets) -> Json:
    """On the photos of `own`. One is a member if either gallery has its class."""
    theirs = {each.photo: each for each in (*other.members, *other.strangers)}
    ours, others = ({each.photo for each in x.members} for x in (own, other))
    counts, changed = np.zeros(_PRIOR.shape), []
    for a, b in ((each, theirs[each.photo]) for each in (*own.members, *own.strangers)):
        outcomes = _outcome(a, a.photo in ours), _outcome(b, b.photo in others)
        counts[int(a.photo not in ours and a.photo not in others), *outcomes] += 1
        if (a.predicted, a.verdict) != (b.predicted, b.verdict) and (a.known or b.known):
            before = {"other_predicted": b.predicted, "other_verdict": b.verdict}
            changed.append((outcomes[0] - outcomes[1], a.as_dict() | before))
    prior = _PRIOR * counts.any((1, 2), keepdims=True)
    drawn = np.random.default_rng(0).gamma(counts + prior, size=(_DRAWS, *prior.shape))
    seen, likely = (_figures(x, targets.stranger_share) for x in (counts, drawn))
    if np.isnan(seen["error"][1]):  # With no sure answer to compare with, the budget stands in.
        likely["error"][1] = targets.max_error
    found: Json = {key: _difference(seen[key], likely[key]) for key in _NAMES}
    (members, strangers), faults = map(int, counts.sum((1, 2))), _faults(found, targets.max_error)
    if found["error"]["other"] is None:
        found["error"]["interval"] = None
    summary = [
        f"against {name}, on {members} member(s) and {strangers} stranger(s) new to both",
        *(_in_words(title, **found[key]) for key, title in _NAMES.items()),
        f"clearly worse: {'; '.join(faults)}" if faults else "not clearly worse",
    ]
    return found | {
        "members": members,
        "strangers": strangers,
        "is_worse": bool(faults),
        "summary": summary,
        "changed": [row for _, row in sorted(changed, key=lambda each: each[0])],
    }


def _outcome(answer: Answer, has_its_class: bool) -> int:
    is_right, is_sure = answer.is_right and has_its_class, answer.verdict in ("sure", "good")
    return int(np.argmax((is_right == _IS_RIGHT) & (is_sure == _IS_SURE)))


def _figures(counts: np.ndarray, stranger_share: float) -> dict[str, np.ndarray]:
    """Each [2, ...], of this gallery and the other, from pairs of outcomes [..., 2, 4, 4]."""
    both = np.stack([counts.sum(-1), counts.sum(-2)])
    with np.errstate(invalid="ignore"):  # A figure that has no photos is NaN.
        shares = both / both.sum(-1, keepdims=True)
        stream = np.array([1 - stranger_share, stranger_share]) @ np.nan_to_num(shares)
        sure = stream @ _IS_SURE
        return {
            "accuracy": shares[..., 0, :] @ _IS_RIGHT,
            "automatic": sure / stream.sum(-1),
            "error": stream @ (_IS_SURE & ~_IS_RIGHT) / sure,
        }


def _difference(seen: np.ndarray, likely: np.ndarray) -> Json:
    this, other = (None if np.isnan(x) else float(x) for x in seen)
    interval = np.quantile(likely[0] - likely[1], [0.025, 0.975]).tolist()
    return {"this": this, "other": other, "interval": None if this is None else interval}


def _in_words(title: str, this: float | None, other: float | None, interval: list[float]) -> str:
    first, second = ("none" if x is None else f"{x:.1%}" for x in (this, other))
    if this is None or other is None:
        return f"{title}: {first}, against {second}"
    gain, low, high = (f"{100 * x:+.1f}" for x in (this - other, *interval))
    return f"{title}: {first}, against {second} ({gain} points, 95% interval {low} to {high})"


def _faults(found: Json, max_error: float) -> list[str]:
    """What is clearly worse. Error within the budget is no fault, nor is caution that pays."""
    accuracy, sure, error = (found[x]["interval"] or (0, 0) for x in _NAMES)
    errs, erred = ((found["error"][x] or 0) > max_error for x in ("this", "other"))
    faults = {
        "it names fewer photos rightly": accuracy[1] < 0,
        "more of its sure answers are wrong, and beyond the budget": error[0] > 0 and errs,
        "fewer of its answers are sure": sure[1] < 0 and not (erred or accuracy[0] > 0),
    }
    return [fault for fault, is_so in faults.items() if is_so]
