"""What the gallery makes of itself and of the pile, kept up to date in the background."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import dynfew
from dynfew.base.progress import watcher
from dynfew.errors import log

Json = dict[str, Any]

_SUGGESTIONS = 16
# A large pile is taken in steps, so that there is soon something to label.
_FIRST_STEP, _GROWTH = 60, 3
_ANSWERED_AT_ONCE = 200
_WATCH_SECONDS = 0.5


class _OutdatedError(Exception):
    """Stops long work on a state that has changed."""


class NameReading:
    """Enrols classes by their names alone. That may first take a long download."""

    def __init__(self, enrol: Callable[[], object]) -> None:
        self.work: Json | None = {"task": "Reading the names"}
        self.error: str | None = None
        self.is_cancelled = False  # What has arrived by then is kept for the next try.
        threading.Thread(target=self._run, args=[enrol], daemon=True).start()

    def _run(self, enrol: Callable[[], object]) -> None:
        watcher.set(self._report)
        try:
            enrol()
        except (dynfew.DynfewError, OSError) as error:
            self.error = str(error)
        finally:
            self.work = None

    def _report(self, task: str, done: int, total: int | None) -> None:
        self.work = {"task": task.capitalize(), "done": done, "of": total}
        if self.is_cancelled:
            raise dynfew.DynfewError("cancelled")


class Findings:
    """Each finding stays until a newer one replaces it. `checked` has its revision."""

    def __init__(
        self, gallery: dynfew.Gallery, photos: Sequence[Any], backbone: str | None
    ) -> None:
        self._gallery, self._photos, self._backbone = gallery, photos, backbone
        self.suggestions: list[dynfew.Suggestion] = []
        self.answers: dict[int, dynfew.Prediction | None] = {}  # None for an enrolled photo
        self.audit: Json | None = None
        self.doubt: str | None = None  # why nothing is sure, if that is so
        self.checked: dict[str, str | None] = {}  # by "suggestions", "audit" and "answers"
        self.passed_over: frozenset[int] = frozenset()  # photos that are not to be suggested
        self.work: Json | None = {"task": "Starting"}
        self.error: str | None = None
        self._taken, self._is_closed, self._is_due = 0, False, threading.Event()
        self._revision: str | None = None
        self._is_due.set()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._thread.start()

    def renew(self) -> None:
        self._is_due.set()

    def close(self) -> None:
        """A fit cannot be interrupted, and Ctrl-C must not wait for it."""
        self._is_closed = True
        self._is_due.set()
        self._thread.join(2)

    def _keep_up(self) -> None:
        """It also notices changes from the terminal."""
        watcher.set(self._report_download)
        while not self._is_closed:
            try:
                if self._is_due.wait(_WATCH_SECONDS) or self._gallery.revision() != self._revision:
                    self._is_due.clear()
                    self._revision = self._gallery.revision()
                    self._refresh()
                    self.error = None
            except _OutdatedError:
                continue
            except Exception as error:  # The page must say so, and go on after the next change.
                if not isinstance(error, dynfew.DynfewError | OSError):
                    log.exception(error)
                self.error = None if self._is_due.is_set() else str(error)
            self.work = None

    def _refresh(self) -> None:
        """What the user needs next comes first."""
        self._report("Choosing photos")
        self._suggest(self._taken or min(_FIRST_STEP, len(self._photos)))
        if self.checked.get("audit", "") != self._revision:
            self._report("Checking the gallery")
            has_classes = self._revision and self._gallery.classes()
            self.doubt = self._gallery.doubt() if has_classes else None
            self.audit, self.checked["audit"] = self._audited(), self._revision
        while self._taken < len(self._photos):
            self._suggest(min(self._taken * _GROWTH, len(self._photos)))
        if self.checked.get("answers", "") != self._revision:
            for start in range(0, self._taken, _ANSWERED_AT_ONCE):
                self._report("Sorting the pile", start)
                self._answer(self._taken, range(start, min(start + _ANSWERED_AT_ONCE, self._taken)))
            self.checked["answers"] = self._revision

    def _audited(self) -> Json | None:
        if not self._revision or max(self._gallery.classes().values(), default=0) < 2:
            return None
        try:
            return self._gallery.evaluate()
        except dynfew.DynfewError:  # All examples are copies of one another.
            return None

    def _suggest(self, count: int) -> None:
        def progress(done: int, _: int) -> None:
            self._report("Reading photos", max(done, self._taken), is_needed=not self._taken)

        if count:
            found = self._gallery.suggest(
                self._photos[:count],
                _SUGGESTIONS,
                backbone=self._backbone,
                progress=progress,
                but=self.passed_over,
            )
            self._taken = count
            self._answer(count, [index for each in found for index in (each.index, *each.similar)])
            self.suggestions = found
        self.checked["suggestions"] = self._revision

    def _answer(self, count: int, indices: Sequence[int]) -> None:
        def progress(*_: int) -> None:
            self._report("Inspecting photos", is_needed=not self.suggestions)

        found = self._gallery.survey(
            self._photos[:count], indices, backbone=self._backbone, progress=progress
        )
        self.answers = self.answers | dict(zip(indices, found, strict=True))

    def _report_download(self, task: str, done: int, total: int | None) -> None:
        if task.startswith("downloading"):
            self.work = {"task": "Downloading the backbone (MB)", "done": done, "of": total}

    def _report(self, task: str, done: int | None = None, is_needed: bool = False) -> None:
        self.work = {"task": task} | (
            {} if done is None else {"done": done, "of": len(self._photos)}
        )
        if self._is_closed or (self._is_due.is_set() and not is_needed):
            raise _OutdatedError
