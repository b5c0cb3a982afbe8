"""Galleries of good parts only, and where heat maps point. All goes through the public API.

usage: python -m experiments.inspection [inspection] [logo_heat]
"""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import dynfew
from dynfew.data import images
from dynfew.data.folders import read_classes
from dynfew.evaluation.measures import auroc
from dynfew.storage import Json
from experiments import common

_PRODUCTS = ("cookie", "fryum", "magnetic_tile")


def _peak_cell(answer: dynfew.Prediction, shape: tuple[int, ...], margin: int) -> tuple[slice, ...]:
    """The pixels of the hottest cell, with `margin` more cells on each side."""
    assert answer.heat_map is not None
    cell, side = (
        np.unravel_index(answer.heat_map.argmax(), answer.heat_map.shape),
        len(answer.heat_map),
    )
    return tuple(
        slice(max(0, (at - margin) * size // side), (at + margin + 1) * size // side)
        for at, size in zip(map(int, cell), shape, strict=True)
    )


def inspection() -> Json:
    """The first 8 good parts are enrolled. All other good parts are fresh."""
    found = {}
    for product in _PRODUCTS:
        root = common.data_root() / "inspection" / product
        enrol, good, bad = (sorted((root / name).iterdir()) for name in ("enrol", "good", "bad"))
        with tempfile.TemporaryDirectory() as folder:
            gallery = dynfew.Gallery(Path(folder, "gallery"))
            gallery.enroll(enrol[:8], "good")
            passed, failed = gallery.predict(enrol[8:] + good), gallery.predict(bad)
        masks = [
            np.asarray(Image.open(next(root.glob(f"masks/{f.stem}.*"))).convert("L")) > 0
            for f in bad
        ]
        found[product] = {
            "auroc": auroc(*(np.array([a.known_probability for a in x]) for x in (passed, failed))),
            "good_passed": np.mean([answer.known for answer in passed]),
            "bad_passed": np.mean([answer.known for answer in failed]),
            "peak_on_defect": np.mean(
                [m[_peak_cell(a, m.shape, 1)].any() for a, m in zip(failed, masks, strict=True)]
            ),
        }
    return {"products": found}


def logo_heat() -> Json:
    """Whole photos of 14 brands: 5 enrolled and 6 asked of each. Of right answers only."""
    boxes: dict[str, dict[Path, list[images.Box]]] = {}
    for label, regions in [*read_classes(common.data_root() / "logos-boxes.csv").items()][::2]:
        for region in regions:
            assert isinstance(region, images.Region)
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
                    cell = inside[_peak_cell(answer, inside.shape, 0)]
                    hits.append(cell[len(cell) // 2, cell.shape[1] // 2])
                    areas.append(inside.mean())
    return {"photos": len(hits), "in_box": np.mean(hits), "by_chance": np.mean(areas)}


if __name__ == "__main__":
    common.main({"inspection": inspection, "logo_heat": logo_heat})
