"""Galleries of good parts only, and where heat maps point.

usage: python -m experiments.inspection [inspection] [inspection_peers] [logo_heat]
"""

import json
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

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


class _Product(NamedTuple):
    """The parts are those of `enrol`, `good` and `bad`, in that order."""

    files: list[Path]
    masks: list[Path]  # of the defects
    parts: Features
    copies: Features  # of the first 16
    shifted: Features
    turned: Features

    @property
    def bad(self) -> np.ndarray:
        return np.arange(len(self.files))[-len(self.masks) :]

    def fresh(self, draw: np.ndarray) -> np.ndarray:
        return np.delete(np.arange(self.bad[0]), draw)


def _displaced(image: Image.Image, shift: float, angle: float) -> np.ndarray:
    """The edge is drawn out into what comes into view, unlike in a gallery's own copies."""
    pad = max(image.size) // 8
    wide = Image.fromarray(np.pad(np.asarray(image), [(pad, pad)] * 2 + [(0, 0)], "edge"))
    wide = wide.rotate(angle, Image.Resampling.BICUBIC, translate=(round(shift * image.width), 0))
    return np.asarray(wide)[pad:-pad, pad:-pad]


def _product(name: str, model: Model) -> _Product:
    def embedded(images: list[reading.ImageLike]) -> Features:
        items = model.embedder(tiles=True)(images, cached=True)
        return Features.stack([item.features for item in items if item.features])

    root = common.data_root() / "inspection" / name
    enrol, good, bad = (sorted((root / part).iterdir()) for part in ("enrol", "good", "bad"))
    first, fresh = ([Image.open(f).convert("RGB") for f in x] for x in (enrol, good[:_MOVED]))
    count = COPIES[MOVED]
    return _Product(
        [*enrol, *good, *bad],
        [next(root.glob(f"masks/{file.stem}.*")) for file in bad],
        embedded([*enrol, *good, *bad]),
        embedded(
            [moved(x, count * n + k, False) for n, x in enumerate(first) for k in range(count)]
        ),
        embedded([_displaced(x, 0.04 * (-1) ** n, 0) for n, x in enumerate(fresh)]),
        embedded([_displaced(x, 0, 5 * (-1) ** n) for n, x in enumerate(fresh)]),
    )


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
    return {
        "Alone, on the same defects": _figures(alone, product, draw, bad),
        "With 3 defects": _figures(inspection, product, draw, bad),
        "named": {
            name: is_named[part].mean() if (part := kind & ~answers.known).any() else np.nan
            for name, kind in (("own", is_own), ("others", ~is_own))
        },
    }


def _mean(draws: list[Json]) -> Json:
    return {
        name: {
            key: np.nan_to_num(np.nanmean([x[name][key] for x in draws]), nan=-1) for key in keys
        }
        for name, keys in draws[0].items()
    }


def inspection() -> Json:
    model = open_model(None, None)
    products = {name: _product(name, model) for name in _PRODUCTS}
    found: dict[str, list[Json]] = {name: [] for name in products}
    for draw in _DRAWS:
        together = _fitted([*products.values()], draw, model)
        for name, product in products.items():
            alone = _fitted([product], draw, model)
            passed = {x: alone(getattr(product, x)).known.mean() for x in ("shifted", "turned")}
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
        product = _product(name, model)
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
