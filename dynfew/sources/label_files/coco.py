"""COCO: one JSON file for each split, with boxes as left, top, width and height in pixels."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dynfew.images.reading import Box
from dynfew.sources.label_files.annotations import (
    Annotation,
    bounds,
    of_all_files,
    split_in,
    turned,
)
from dynfew.sources.label_files.peeking import json_of, mentions
from dynfew.sources.layout import Layout

NAME, FLAGS = "COCO", ("label_column",)


def own_files(files: Sequence[Path]) -> list[Path]:
    named = (f for f in files if f.suffix.lower() == ".json" and mentions(f, '"categories"'))
    found = [f for f in named if {"images", "annotations", "categories"} <= {*map(str, json_of(f))}]
    # The original set repeats its people in other files.
    return [file for file in found if not file.name.startswith("person_keypoints")] or found


def read(own: Sequence[Path], root: Path, layout: Layout) -> list[Annotation]:
    """`label_column` names one of CVAT's attributes, which then stands in for the category."""
    attribute = layout.get("label_column")
    found = of_all_files({file: _read(file, root, attribute) for file in own})
    if attribute and not any(each.label for each in found):
        raise ValueError(f"--label_column: no COCO annotation has the attribute {attribute!r}")
    return found


def _read(file: Path, root: Path, attribute: str | None) -> list[Annotation]:
    data, folder = json_of(file), file.parent
    images = {image["id"]: image for image in data["images"]}
    labels = {category["id"]: str(category["name"]) for category in data["categories"]}
    cvats = {0: ""} | labels  # CVAT writes 0 for none.
    if len(images) < len({(image["id"], image["file_name"]) for image in data["images"]}):
        raise ValueError(f"in {file.name}, several images have the same id")
    split = split_in([*folder.relative_to(root).parts, file.stem])
    if folder.name.lower() == "annotations":
        # `annotations/instances_train.json` goes with `train/` or `images/train/`, if those exist.
        subset, top = file.stem.partition("_")[2] or file.stem, folder.parent
        folder = next(filter(Path.is_dir, [top / subset, top / "images" / subset]), top)

    def annotation(each: dict[str, Any]) -> Annotation:
        try:
            known = cvats if _is_cvats(each) else labels
            image, label, box = images[each["image_id"]], known[each["category_id"]], _box(each)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"annotation {each.get('id', '?')} of {file.name} needs a listed image and "
                "category, and a `bbox` of four numbers or a polygon"
            ) from error
        size = (float(image["width"]), float(image["height"])) if image.get("width") else None
        label = str(each.get("attributes", {}).get(attribute, "")) if attribute else label
        is_crowd = each.get("iscrowd") and not _is_cvats(each)  # CVAT marks brushed masks so.
        left_out = "crowd(s)" if is_crowd else None if label else "without a label"
        return Annotation(folder, image["file_name"], label, box, size, split, left_out)

    own = [x for x in data["annotations"] if x.get("category_id") is not None]
    own = [x for x in own if x.get("bbox") or "caption" not in x]
    found = [*map(annotation, own)]
    if 2 * sum(map(_has_corners, own)) > len(own):
        raise ValueError(
            f"by each `area` in {file.name}, `bbox` holds two corners, where COCO has left, top, "
            "width and height"
        )
    return found


def _is_cvats(annotation: dict[str, Any]) -> bool:
    return "attributes" in annotation


def _has_corners(annotation: dict[str, Any]) -> bool:
    a, b, c, d = map(float, annotation.get("bbox") or (0, 0, 0, 0))
    area = float(annotation.get("area") or 0)
    return math.isclose(area, (c - a) * (d - b)) and not math.isclose(area, c * d)


def _box(annotation: dict[str, Any]) -> Box | None:
    if box := annotation.get("bbox"):
        left, top, width, height = map(float, box)
        attributes = annotation.get("attributes")
        rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
        return turned((left, top, left + width, top + height), rotation)
    polygons = annotation.get("segmentation")
    return bounds([float(value) for polygon in polygons for value in polygon]) if polygons else None
