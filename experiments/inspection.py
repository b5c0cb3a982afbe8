"""Galleries of good parts only, and where heat maps point.

usage: python -m experiments.inspection [inspection] [inspection_peers] [logo_heat]
"""

import functools
import itertools
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import dynfew
from dynfew.base.storage import Json
from dynfew.features import Features
from dynfew.gallery.features import COPIES, MOVED
from dynfew.gallery.inspection_audit import is_on
from dynfew.images import reading
from dynfew.images.moving import moved
from dynfew.model.classifier import SURE
from dynfew.model.fitting import fit
from dynfew.model.inspection.classifier import Inspection
from dynfew.model.inspection.learner import Copies, InspectionLearner, KnownDefects
from dynfew.model.model import Model
from dynfew.model.opening import open_model
from dynfew.sources.folders import read_classes
from dynfew.sources.masks import marked, marked_box
from experiments import common
from experiments.measures import auroc

_PRODUCTS = ("cookie", "fryum", "magnetic_tile")
_DRAWS = [np.random.default_rng(seed).permutation(16)[:8] for seed in range(100, 104)]
_MOVED = 14


class _Product:
    """Its parts are those of `enrol`, `good` and `bad`, in that order. They are embedded on use."""

    def __init__(self, name: str, model: Model) -> None:
        root, self._model = common.data_root() / "inspection" / name, model
        enrol, good, bad = (sorted((root / part).iterdir()) for part in ("enrol", "good", "bad"))
        self._enrol, self._good, self.files = enrol, good, [*enrol, *good, *bad]
        self.masks = [next(root.glob(f"masks/{file.stem}.*")) for file in bad]
        self.bad = np.arange(len(self.files))[-len(bad) :]

    def fresh(self, draw: np.ndarray) -> np.ndarray:
        return np.delete(np.arange(self.bad[0]), draw)

    @functools.cached_property
    def parts(self) -> Features:
        return self._embedded([*self.files])

    @functools.cached_property
    def copies(self) -> Features:
        """Of the parts in `enrol`."""
        count, images = COPIES[MOVED], enumerate(map(_opened, self._enrol))
        return self._embedded(
            [moved(x, count * n + k, False) for n, x in images for k in range(count)]
        )

    def displaced(self, shift: float, angle: float) -> Features:
        """Fresh good parts, to one side and the other in turn."""
        images = zip(map(_opened, self._good[:_MOVED]), itertools.cycle((1, -1)))
        return self._embedded([_displaced(x, shift * side, angle * side) for x, side in images])

    def _embedded(self, images: list[reading.ImageLike]) -> Features:
        items = self._model.embedder(tiles=True)(images, cached=True)
        return Features.stack([item.features for item in items if item.features])


def _opened(file: Path) -> Image.Image:
    return Image.open(file).convert("RGB")


def _displaced(image: Image.Image, shift: float, angle: float) -> np.ndarray:
    """The edge is drawn out into what comes into view, unlike in a gallery's own copies."""
    pad = max(image.size) // 8
    wide = Image.fromarray(np.pad(np.asarray(image), [(pad, pad)] * 2 + [(0, 0)], "edge"))
    wide = wide.rotate(angle, Image.Resampling.BICUBIC, translate=(round(shift * image.width), 0))
    return np.asarray(wide)[pad:-pad, pad:-pad]


def _fitted(
    products: list[_Product], draw: np.ndarray, model: Model, defects: KnownDefects | None = None
) -> Inspection:
    count = COPIES[MOVED]
    good = Features.concatenate([each.parts.take(draw) for each in products])
    rows = (count * draw[:, None] + np.arange(count)).ravel()
    copies = Features.concatenate([each.copies.take(rows) for each in products])
    owners = np.arange(len(products)).repeat(len(draw))
    originals = np.arange(len(good.vector)).repeat(count)
    found = fit(
        InspectionLearner(good, owners, model.fit_inputs, Copies(copies, originals), defects)
    )
    assert isinstance(found, Inspection)
    return found


def _by_score(good: np.ndarray, bad: np.ndarray) -> Json:
    """From scores that are higher for good parts."""
    return {"auroc": auroc(good, bad), "at_95": np.mean(bad >= np.quantile(good, 0.05))}


def _figures(inspection: Inspection, product: _Product, draw: np.ndarray, bad: np.ndarray) -> Json:
    described = inspection.head.describe(product.parts)
    answers, good = inspection(product.parts, None, described), product.fresh(draw)
    heats = inspection.head.heat(described, inspection.calibration.threshold)
    return _by_score(answers.known_probability[good], answers.known_probability[bad]) | {
        "good_passed": answers.known[good].mean(),
        "good_sure": np.mean(answers.verdict[good] == SURE),
        "bad_passed": answers.known[bad].mean(),
        "bad_sure": np.mean(answers.verdict[bad] == SURE),
        "heat": np.mean(
            [is_on(heats[row], marked(product.masks[row - product.bad[0]])) for row in bad]
        ),
    }


def _with_defects(product: _Product, draw: np.ndarray, model: Model, alone: Inspection) -> Json:
    """Three of the commonest kind are enrolled, with their masks. All other defects are tested."""
    kinds = np.array([product.files[row].stem.rpartition("_")[0] for row in product.bad])
    own = product.bad[kinds == max(sorted({*kinds}), key=[*kinds].count)]
    known = np.random.default_rng(draw).permutation(own)[:3]
    spots = [marked_box(product.masks[row - product.bad[0]]) for row in known]
    defects = KnownDefects(product.parts.take(known), np.zeros(3, int), spots, 1)
    inspection, bad = _fitted([product], draw, model, defects), np.setdiff1d(product.bad, known)
    answers, is_own = inspection(product.parts.take(bad)), np.isin(bad, own)
    is_named = answers.probabilities.argmax(1) == 1
    refused = {"own": is_own & ~answers.known, "others": ~is_own & ~answers.known}
    return {
        "Alone, on the same defects": _figures(alone, product, draw, bad),
        "With 3 defects": _figures(inspection, product, draw, bad),
        "refused": {kind: part.sum() for kind, part in refused.items()},
        "named": {kind: is_named[part].sum() for kind, part in refused.items()},
    }


def _mean(draws: list[Json]) -> Json:
    return {
        name: {key: np.mean([x[name][key] for x in draws]) for key in keys}
        for name, keys in draws[0].items()
    }


def inspection() -> Json:
    model = open_model(None, None)
    products = {name: _Product(name, model) for name in _PRODUCTS}
    displaced = {
        name: {"shifted": each.displaced(0.04, 0), "turned": each.displaced(0, 5)}
        for name, each in products.items()
    }
    found: dict[str, list[Json]] = {name: [] for name in products}
    for draw in _DRAWS:
        together = _fitted([*products.values()], draw, model)
        for name, product in products.items():
            alone = _fitted([product], draw, model)
            passed = {how: alone(x).known.mean() for how, x in displaced[name].items()}
            found[name].append(
                {
                    "dynfew": _figures(alone, product, draw, product.bad) | passed,
                    "All products in one gallery": _figures(together, product, draw, product.bad),
                    **_with_defects(product, draw, model, alone),
                }
            )
    return {"products": {name: _mean(draws) for name, draws in found.items()}}


def inspection_peers() -> Json:
    """The same draws. dynfew is timed from files to answers, on the first of them."""
    model, found = open_model(None, None), {}
    for name in _PRODUCTS:
        product = _Product(name, model)
        with tempfile.TemporaryDirectory() as folder:
            task = {"files": [*map(str, product.files)], "draws": [x.tolist() for x in _DRAWS]}
            Path(folder, "task.json").write_text(json.dumps(task))
            peers = common.run_peer("anomalies", Path(folder, "task.json"))
            gallery = dynfew.Gallery(Path(folder, "gallery"))
            gallery.enroll([product.files[row] for row in _DRAWS[0]], "good", inspection=True)
            start = time.perf_counter()
            rate = len(gallery.predict(product.files[-12:])) / (time.perf_counter() - start)
        draws = [
            {
                method: _by_score(
                    *(-np.take(scores[n], x) for x in (product.fresh(draw), product.bad))
                )
                | {"rate": speed}
                for method, (scores, speed) in peers.items()
            }
            for n, draw in enumerate(_DRAWS)
        ]
        found[name] = _mean(draws) | {"dynfew": {"rate": rate}}
    return {"products": found}


def logo_heat() -> Json:
    """Whole photos of 14 brands: 5 enrolled and 6 asked of each. Of right answers only."""
    boxes: dict[str, dict[Path, list[reading.Box]]] = {}
    for label, regions in [*read_classes(common.data_root() / "logos-boxes.csv").items()][::2]:
        for region in regions:
            assert isinstance(region, reading.Region)
            boxes.setdefault(label, {}).setdefault(region.file, []).append(region.box)
    hits, areas = [], []
    with tempfile.TemporaryDirectory() as folder:
        gallery = dynfew.Gallery(Path(folder, "gallery"))
        for label, photos in boxes.items():
            gallery.enroll([*photos][:5], label, fit=False)
        for label, photos in boxes.items():
            for file, answer in zip(asked := [*photos][5:11], gallery.predict(asked), strict=True):
                inside = np.zeros(Image.open(file).size[::-1], bool)
                for left, top, right, bottom in np.array(photos[file], int):
                    inside[top:bottom, left:right] = True
                if answer.known and answer.label == label:
                    heat = np.asarray(answer.heat_map)
                    middle = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) / len(
                        heat
                    )
                    hits.append(inside[*(middle * inside.shape).astype(int)])
                    areas.append(inside.mean())
    return {"photos": len(hits), "in_box": np.mean(hits), "by_chance": np.mean(areas)}


if __name__ == "__main__":
    common.main({f.__name__: f for f in (inspection, inspection_peers, logo_heat)})
