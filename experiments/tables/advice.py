"""What the remedies of `evaluate --curve` gain, where it advises them and where it does not."""

from dynfew.base.storage import Json
from experiments.tables.cells import Maker, Table, percent, share

_REMEDIES = {"doubled": "Twice the photos", "countered": "Counter-examples"}


def _remedies(result: Json) -> Table:
    figures = "Accuracy", "Sure", "Wrong among those", "Strangers accepted"
    yield "Before → after (%)", "Galleries", *figures
    for key, title in _REMEDIES.items():
        for when, group in zip(("advised", "not advised"), result["remedies"][key], strict=True):
            sides = [(a, b, c / (b or 1), d) for a, b, c, d in group["figures"]]
            cells = [f"{share(x)} → {share(y)}" for x, y in zip(*sides, strict=True)]
            yield f"{title}, {when}", group["galleries"], *(cells or ["-"] * len(figures))


def _classes(result: Json) -> Table:
    yield (
        "Points of accuracy from three more photos",
        "A class it names first",
        "The smallest",
        "Any",
    )
    for counts, gains in result["by_class"].items():
        yield f"{counts} examples a class", *(percent(*gain) for gain in gains)


TABLES: dict[str, Maker] = {"advice": _remedies, "advice:classes": _classes}
