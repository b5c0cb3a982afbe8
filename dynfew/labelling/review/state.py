"""All that the page shows, as one value."""

import collections
import functools
import os
from typing import NamedTuple

import dynfew
from dynfew.labelling.review.findings import Json
from dynfew.labelling.review.marks import NOT, RIGHT
from dynfew.labelling.review.session import Session, place
from dynfew.settings import DEFAULT_BACKBONE

_MOST_ROWS, _MOST_TILES = 50, 120
_WORTH_A_GRID = 4
_FINDINGS = "suggestions", "audit", "answers"
_WAITING = dynfew.Prediction(None)
_UNLISTED = "labelled", "unreadable"
CLOSED = (*_UNLISTED, "bad")


class Looking(NamedTuple):
    """The parts of the state that only one page wants."""

    page: str
    grid: tuple[str, str] | None  # a label and a verdict
    examples: str | None  # a label; empty for the counter-examples
    most: int


def _next_grid(piles: dict[tuple[str, str], list[int]]) -> tuple[str, str] | None:
    """The largest, and sure ones first. What they teach the gallery spares clicks in the others."""

    def rank(grid: tuple[str, str]) -> tuple[bool, bool, int]:
        (label, verdict), size = grid, len(piles[grid])
        return verdict in ("sure", "good") and size >= _WORTH_A_GRID, bool(label), size

    return max((x for x in piles if x[1] not in (*CLOSED, "waiting")), key=rank, default=None)


class State:
    def __init__(self, session: Session) -> None:
        self.session, self._gallery = session, session.gallery
        self._stored = functools.lru_cache(1)(self._read)
        self._revision = self._gallery.revision()

    def __call__(self, looking: Looking) -> Json:
        session = self.session
        findings, reading = session.findings, session.reading
        revision = self._revision = self._gallery.revision()
        # Before the findings are read, or old ones could pass as current.
        is_current = {x: findings.checked.get(x, "") == revision for x in _FINDINGS}
        stored, piles = self._stored(revision), self.piles(revision)
        planned = [x for x in session.marks.planned() if x not in dict(stored["defects"])]
        classes = dict.fromkeys(planned, 0) | stored["classes"]
        session.marks.give_keys(classes)
        counts = collections.Counter[str]()
        for (_, verdict), some in piles.items():
            counts[verdict] += len(some)
        is_open = {
            index for (_, verdict), some in piles.items() if verdict not in CLOSED for index in some
        }
        done, undone = (steps[looking.page][-1:] for steps in (session.done, session.undone))
        grid = looking.grid or _next_grid(piles)
        shown = piles.get(grid, [])[:_MOST_TILES] if grid else []
        return {
            "name": self._gallery.path.name,
            "revision": revision,
            "has_begun": bool(stored["classes"]) or bool(session.marks.kind()),
            "is_inspection": session.is_inspection(),
            "reading": reading and {"work": reading.work, "error": reading.error},
            "can_read_names": (stored["backbone"] or session.backbone) in (None, DEFAULT_BACKBONE),
            "classes": [*classes.items()],
            "keys": session.marks.keys,
            **{name: stored[name] for name in ("defects", "strangers", "max_error", "last_change")},
            "undo": done[0].description if done else None,
            "redo": undone[0].description if undone else None,
            "work": findings.work,
            "error": findings.error,
            "doubt": findings.doubt,
            "is_current": is_current,
            "skipped": [*session.skipped],
            "audit": self._audit(stored["labels"]),
            "photos": len(session.photos),
            "counts": counts,
            "closed": [index for index in range(len(session.photos)) if index not in is_open],
            "piles": [
                [*key, len(some)] for key, some in sorted(piles.items()) if key[1] not in _UNLISTED
            ],
            "unreadable": [
                self._unreadable(index) for index in piles.get(("", "unreadable"), [])[:_MOST_ROWS]
            ],
            "suggestions": [
                self._suggestion(x, is_open) for x in findings.suggestions if x.index in is_open
            ],
            "grid": {"asked": looking.grid, "of": grid, "photos": [*map(self.photo, shown)]},
            "examples": self._examples(looking, stored),
        }

    def piles(self, revision: str | None) -> dict[tuple[str, str], list[int]]:
        """The photos by label and verdict, the most doubtful first."""
        session, stored, found = self.session, self._stored(revision), []
        answers, bad = session.findings.answers, {*session.bad()}
        is_current = session.findings.checked.get("answers", "") == revision
        for index, where in enumerate(session.places):
            answer = answers.get(index, _WAITING)
            # A copy of an enrolled photo is known by its answer, which an undo makes stale.
            if where in stored["places"] or (answer is None and is_current):
                found.append(("", "labelled", 0.0))
            elif index in bad or (answer and answer.error):
                found.append(("", "bad" if index in bad else "unreadable", 0.0))
            else:
                found.append(self._guess(index, answer or _WAITING, stored["guessable"]))
        piles = collections.defaultdict(list)
        for index in sorted(range(len(found)), key=lambda index: found[index][2]):
            piles[found[index][:2]].append(index)
        return piles

    def copies(self) -> int:
        """The number of photos that count as labelled because another file of theirs is."""
        revision = self._gallery.revision()
        enrolled, labelled = self._stored(revision)["places"], self.piles(revision)["", "labelled"]
        return sum(self.session.places[index] not in enrolled for index in labelled)

    def photo(self, index: int) -> Json:
        answer = self.session.findings.answers.get(index) or _WAITING
        stored = self._stored(self._revision)
        label, verdict, confidence = self._guess(index, answer, stored["guessable"])
        name = os.path.basename(self.session.photos[index]).encode(errors="replace").decode()
        top = [each.label for each in answer.top]
        return {
            "index": index,
            "name": name,
            "label": label,
            "verdict": verdict,
            "confidence": confidence,
            "top": top,
        }

    def _guess(
        self, index: int, answer: dynfew.Prediction, labels: frozenset[str]
    ) -> tuple[str, str, float]:
        """A photo that the user has clicked out of a class goes on to its next best one."""
        where, marks = self.session.places[index], self.session.marks.all
        if answer.label not in labels:
            return "", "waiting", 0.0
        left = [x for x in answer.top if x.label in labels and (NOT, where, x.label) not in marks]
        if not left or (answer.verdict == "none" and (NOT, where, "") not in marks):
            return "", "none", -(answer.confidence or 0)
        if left[0].label == answer.label and answer.verdict != "none":
            return str(answer.label), str(answer.verdict), answer.confidence or 0
        return left[0].label, "unsure", min(left[0].probability, answer.confidence or 0)

    def _suggestion(self, suggestion: dynfew.Suggestion, is_open: set[int]) -> Json:
        """Its group holds only photos of which the gallery guesses the same."""
        main = self.photo(suggestion.index)
        similar = (self.photo(index) for index in suggestion.similar if index in is_open)
        return main | {
            "reason": suggestion.reason,
            "similar": [x for x in similar if x["label"] == main["label"]],
        }

    def _unreadable(self, index: int) -> Json:
        answer = self.session.findings.answers[index]
        return {"name": self.photo(index)["name"], "error": answer and answer.error}

    def _audit(self, labels: dict[int, str]) -> Json | None:
        """Without what the gallery has changed since."""
        if (audit := self.session.findings.audit) is None:
            return None
        names, marks = {*labels.values()}, self.session.marks.all
        suspects = [
            each | {"path": None}
            for each in audit["suspects"]
            if labels.get(each["id"]) == each["label"]
            and each["predicted"] in names
            and (RIGHT, str(each["id"]), each["label"]) not in marks
        ]
        confusions = [x for x in audit["confusions"] if {x["label"], x["predicted"]} <= names]
        return {
            **{name: audit[name] for name in ("accuracy", "members", "budget")},
            "classes": [(label, each["accuracy"]) for label, each in audit["classes"].items()],
            "suspects": suspects[:_MOST_ROWS],
            "confusions": confusions[:_MOST_ROWS],
        }

    def _examples(self, looking: Looking, stored: Json) -> Json:
        own = stored["examples"].get(looking.examples, [])
        shown = [
            {"id": x.id, "name": os.path.basename(x.path or f"example {x.id}")}
            for x in own[: looking.most]
        ]
        return {"of": looking.examples, "photos": shown, "count": len(own)}

    def _read(self, revision: str | None) -> Json:
        """What changes only with the gallery."""
        gallery, examples = self._gallery, collections.defaultdict(list)
        summary = gallery.summary() if revision else None
        classes, defects = (gallery.classes(), gallery.defects()) if summary else ({}, {})
        for example in gallery.examples() if summary else ():
            examples[example.label].append(example)
        if summary and summary.strangers:
            examples[""] = gallery.examples(strangers=True)
        last, is_inspection = self.session.last_change(), summary and summary.kind == "inspection"
        rivals = classes if len(classes) > 1 else ()  # A lone class would be every photo's guess.
        everything = [example for some in examples.values() for example in some]
        return {
            "backbone": summary and summary.backbone,
            "max_error": summary and summary.max_error,
            "strangers": len(examples[""]),
            "classes": classes,
            "defects": [*defects.items()],
            "guessable": frozenset([*classes, *defects, "defective"] if is_inspection else rivals),
            "examples": examples,
            "labels": {example.id: example.label for example in everything},
            "places": {
                place(x.path, box)
                for x in everything
                for box in (x.box, *([None] if x.label in defects else []))
            },
            "last_change": last
            and last.undoable
            and {"id": last.id, "description": last.description},
        }
