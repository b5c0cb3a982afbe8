"""How many actions the review page needs of a user who knows the truth, and how soon it reacts.

usage: python -m experiments.labelling [actions] [reaction]
"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import dynfew
from dynfew.base.storage import Json
from dynfew.labelling.review.server import serving
from dynfew.labelling.review.session import Session
from dynfew.labelling.review.state import Looking, State
from experiments import common, sets

_DONE, _SUGGESTIONS_A_CLASS = 0.98, 2


class _User:
    """Counts a key or a click as one action, and a new class's name as one more."""

    def __init__(self, session: Session) -> None:
        self._session, self._state, self.actions = session, State(session), 0
        self.truth = [Path(photo).parent.name for photo in session.photos]
        self._classes: set[str] = set()

    def state(self) -> Json:
        """Once the page has caught up."""
        while not all((state := self._state(Looking("", None, None, 0)))["is_current"].values()):
            assert not state["error"], state["error"]
            time.sleep(0.05)
        return state

    def is_done(self) -> bool:
        """The rest may keep the labels that the gallery gives them."""
        piles = self._state.piles(self._session.gallery.revision())
        wrong = sum(
            self.truth[x] != label
            for (label, verdict), some in piles.items()
            if verdict != "labelled"
            for x in some
        )
        return wrong <= (1 - _DONE) * len(self.truth)

    def label(self, suggestion: Json) -> None:
        label = self.truth[suggestion["index"]]
        alike = [x["index"] for x in suggestion["similar"] if self.truth[x["index"]] == label]
        # Either each is ticked, or all are and then the others are clicked out.
        self.actions += min(len(alike), 1 + len(suggestion["similar"]) - len(alike))
        self._give([suggestion["index"], *alike], label, [])

    def accept(self, label: str, photos: list[int]) -> None:
        """A grid with no photo of its class goes to its commonest, for one more click."""
        truths = [self.truth[index] for index in photos]
        meant = label if label in truths else max(sorted({*truths}), key=truths.count)
        right = [x for x in photos if self.truth[x] == meant]
        wrong = [x for x in photos if self.truth[x] != meant]
        self.actions += (meant != label) + min(len(wrong), 1 + len(right))
        self._give(right, meant, wrong if meant == label else [])

    def _give(self, photos: list[int], label: str, others: list[int]) -> None:
        self.actions += 1 + (label not in self._classes)
        self._classes.add(label)
        self._session.label("", photos, label, "class", others)


def _labelled(name: str, folder: str) -> Json:
    """Two suggestions for each class, and then each grid that the page opens next."""
    classes = dict([*sets.images(name).items()][:14])
    files = [file for first in classes.values() for file in sorted(Path(first[0]).parent.iterdir())]
    session = Session(dynfew.Gallery(Path(folder, name)), files, None)
    user = _User(session)
    for _ in range(_SUGGESTIONS_A_CLASS * len(classes)):
        for suggestion in user.state()["suggestions"][:1]:
            user.label(suggestion)
    while (grid := user.state()["grid"])["photos"] and not user.is_done():
        user.accept(grid["of"][0], [each["index"] for each in grid["photos"]])
    accuracy = session.gallery.evaluate()["accuracy"]
    session.close()
    counts = {"photos": len(files), "classes": len(classes), "actions": user.actions}
    return counts | {"accuracy": accuracy}


def actions() -> Json:
    with tempfile.TemporaryDirectory() as folder:
        return {"sets": {name: _labelled(name, folder) for name in sets.HARD}}


def reaction() -> Json:
    """From a key or a click to the next frame, while the gallery is fitted and sorted behind it."""
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        rng, root = np.random.default_rng(0), Path(folder)
        for kind, pattern in enumerate(rng.uniform(0, 255, (100, 4, 4, 3))):
            for number, noise in enumerate(rng.normal(0, 40, (53, 4, 4, 3))):
                (place := root / ("examples" if number < 3 else "pile") / str(kind)).mkdir(
                    parents=True, exist_ok=True
                )
                Image.fromarray(np.uint8((pattern + noise).clip(0, 255))).resize((64, 64)).save(
                    place / f"{number}.png"
                )
        dynfew.pretrain(
            root / "examples",
            root / "backbone",
            backbone="conv4",
            width=0.5,
            steps=30,
            augment="none",
        )
        (gallery := dynfew.Gallery(root / "gallery")).enroll(
            root / "examples", backbone=str(root / "backbone")
        )
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def timed(action: str) -> float:
            page.wait_for_timeout(400)
            drawn = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
            steps = f"const at = performance.now(); {action}; {drawn}"
            return float(page.evaluate(f"async () => {{ {steps}; return performance.now() - at }}"))

        with serving(gallery, dynfew.list_images(root / "pile")) as address:
            page.goto(address)
            while not page.evaluate("state.server?.is_current.answers"):
                page.wait_for_timeout(200)
            found = {
                "Label a photo": [
                    timed("document.querySelector('#search-list button').click()")
                    for _ in range(10)
                ]
            }
            found["Search the classes"] = [timed(f"set({{ query: '{n}' }})") for n in range(10)]
            page.click("#tab-finish")
            found["Open a grid"], found["Accept a grid"] = [], []
            for number in range(10):
                opened = f"document.querySelectorAll('#piles button')[{number}].click()"
                wait = "while (!state.shown) await new Promise((x) => setTimeout(x, 5))"
                found["Open a grid"].append(timed(f"{opened}; {wait}"))
                found["Accept a grid"].append(timed("document.querySelector('#accept').click()"))
    return {"milliseconds": {name: [np.median(each), max(each)] for name, each in found.items()}}


if __name__ == "__main__":
    common.main({"actions": actions, "reaction": reaction})
