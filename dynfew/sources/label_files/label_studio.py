"""Label Studio: its JSON, JSON-MIN and CSV exports. Positions are in per cent of the photo."""

import datetime
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from dynfew.errors import some
from dynfew.images.reading import Box
from dynfew.sources.label_files.annotations import Annotation, bounds, of_all_files
from dynfew.sources.label_files.peeking import json_of, mentions
from dynfew.sources.label_files.tables import Row, read_table
from dynfew.sources.layout import Layout

NAME, FLAGS = "Label Studio", ("label_column", "path_column")

_IMAGES = ("image", "img", "image_url", "url", "photo", "$undefined$")
RECORDS = ("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement")
_REGIONS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_USUAL_FIELDS = ("choice", "label")  # as its templates name their controls
_SHAPES, _CHOICES = {"x", "points", "rle"}, {"choices", "taxonomy"}
# A region or some choices, with the name of the control that made it under "from_name".
Value = dict[str, Any]


def own_files(files: Sequence[Path]) -> list[Path]:
    """A CSV export of choices alone is an ordinary table."""
    marks = {".json": '"(annotation_id|from_name)"', ".csv": '""original_width""'}
    marks[".tsv"] = marks[".csv"]
    return [f for f in files if f.suffix.lower() in marks and mentions(f, marks[f.suffix.lower()])]


def read(own: Sequence[Path], root: Path, layout: Layout) -> list[Annotation]:
    """JSON-MIN and CSV repeat a task for each of its annotations, of which the newest counts."""
    given = layout.get("path_column")
    names, found = (given,) if given else _IMAGES, {file: list[Annotation]() for file in own}
    for file in own:
        tasks = {
            _image(task, names): _latest(task) if "data" in task else _flat(task, names)
            for task in sorted(_tasks(file), key=_age)
        }
        meant = _meant([*tasks.values()], layout.get("label_column"))
        for image, values in tasks.items():
            task = Annotation(file.parent, image, "")
            labelled = [*_of_task(task, [x for x in values if x["from_name"] in meant])]
            found[file] += labelled or [task._replace(left_out="without a label")]
    return of_all_files(found)


def newest_rows(header: list[str], rows: list[Row], image: int) -> list[Row]:
    """Of a table of choices, which has a row for each time that a photo was labelled."""
    by_age = sorted(rows, key=lambda row: _age(dict(zip(header, row[1], strict=True))))
    return sorted({cells[image]: (line, cells) for line, cells in by_age}.values())


def _age(record: dict[str, Any]) -> tuple[float, int]:
    """Larger for a newer annotation."""
    time, number = record.get("created_at"), str(record.get("annotation_id", record.get("id")))
    try:
        seconds = datetime.datetime.fromisoformat(time).timestamp() if time else 0
    except ValueError as error:
        raise ValueError(
            f"`created_at` is {time}, which is not as Label Studio wrote it"
        ) from error
    return seconds, int(number) if number.isdecimal() else 0


def _meant(tasks: list[list[Value]], given: str | None) -> set[str]:
    """The fields that hold the labels. Others, such as a photo's site, must not fill their gaps."""
    fields = {value["from_name"] for task in tasks for value in task}
    if given:
        if given not in fields:
            raise ValueError(f"there is no field {given!r}, only {some(sorted(fields), 20)}")
        return {given}
    regions = [[value for value in task if _CHOICES.isdisjoint(value)] for task in tasks]
    if any(regions):
        fields = {value["from_name"] for own in regions for value in own}
        if all(len({x.get("id", n) for n, x in enumerate(own)}) == len(own) for own in regions):
            return fields  # No region has a label in two of them.
    # Fields that never meet may be one that was renamed, or a reason for giving no label.
    if any(len({value["from_name"] for value in task}) > 1 for task in tasks):
        fields = fields.intersection(_USUAL_FIELDS) or fields
    if len(fields) > 1:
        raise ValueError(
            f"the label could be in {' or '.join(sorted(fields))}: give --label_column"
        )
    return fields


def _tasks(file: Path) -> list[dict[str, Any]]:
    if file.suffix.lower() == ".json":
        return found if isinstance(found := json_of(file), list) else [found]
    header, rows = read_table(file, ["annotationid"])
    records = (zip(header, cells, strict=True) for _, cells in rows)
    return [{k: json.loads(v) if v[:2] in ("[{", '{"') else v for k, v in x} for x in records]


def _image(task: dict[str, Any], names: Sequence[str]) -> str:
    data = task.get("data", task)
    image = next((data[name] for name in names if name in data), None)
    if not isinstance(image, str):
        raise ValueError(
            f"a task has no field `{names[0]}`: give --path_column among {some([*data], 20)}"
        )
    return image


def _of_task(task: Annotation, values: list[Value]) -> Iterator[Annotation]:
    image = task.image
    if regions := [value for value in values if _SHAPES & value.keys()]:
        for region in regions:
            if not (labels := _labels(region)):
                raise ValueError(
                    f"{image} has a region that is no labelled box, polygon or ellipse"
                )
            size = region.get("original_width") or 1, region.get("original_height") or 1
            seen = size if size != (1, 1) else None
            yield task._replace(label=_one(labels, image), box=_box(region, *size), size=seen)
    elif values:
        yield task._replace(label=_one([x for value in values for x in _labels(value)], image))


def _labels(value: Value) -> list[str]:
    paths = map("/".join, value.get("taxonomy", ()))
    return [*paths, *(x for name in (*_REGIONS, "choices") for x in value.get(name, ()))]


def _latest(task: dict[str, Any]) -> list[Value]:
    """Of several annotations: the ground truth, or else the newest. Predictions are no labels."""
    done = [
        x
        for x in task.get("annotations", task.get("completions", ()))
        if not x.get("was_cancelled")
    ]
    done.sort(key=lambda x: (bool(x.get("ground_truth")), _age(x)))
    # A shape, its label and its choices may be several results with one id.
    by_id: dict[object, list[Value]] = {}
    for number, result in enumerate(done[-1]["result"] if done else ()):
        if (_SHAPES | _CHOICES) & result.get("value", {}).keys():
            same = by_id.setdefault(result.get("id", number), [])
            shape = {k: v for x in same for k, v in x.items() if k not in {*_REGIONS, *_CHOICES}}
            same.append({"from_name": ""} | shape | result | result["value"])
    return [value for same in by_id.values() for value in [*filter(_labels, same)] or same]


def _flat(task: dict[str, Any], images: Sequence[str]) -> list[Value]:
    """JSON-MIN and CSV have a field for each control: regions, choices or one choice."""
    values = []
    for name in sorted(task.keys() - {*_IMAGES, *images, *RECORDS}):
        field = {"choices": [task[name]]} if isinstance(task[name], str) else task[name]
        if isinstance(field, list):
            own = (x for x in field if isinstance(x, dict) and (_SHAPES | _CHOICES) & x.keys())
            values += [x | {"from_name": name} for x in own]
        elif isinstance(field, dict) and any(field.get("choices", ())):
            values.append(field | {"from_name": name})
    return values


def _one(labels: list[str], image: str) -> str:
    if len(labels) != 1:
        raise ValueError(
            f"{image} has several classes ({', '.join(labels)}), and an image can have one"
        )
    return labels[0]


def _box(region: dict[str, Any], width: float, height: float) -> Box:
    """As shares. A shape is turned clockwise about its x and y, in pixels."""
    if "points" in region:
        return bounds([value / 100 for point in region["points"] for value in point])
    if "radiusX" in region:
        angles = [math.tau * step / 72 for step in range(72)]
        outline = [
            (region["radiusX"] * math.cos(a), region["radiusY"] * math.sin(a)) for a in angles
        ]
    else:
        outline = [(x, y) for x in (0, region["width"]) for y in (0, region["height"])]
    angle = math.radians(region.get("rotation") or 0)
    points: list[float] = []
    for x, y in outline:
        turned = complex(x * width, y * height) * complex(math.cos(angle), math.sin(angle))
        points += region["x"] + turned.real / width, region["y"] + turned.imag / height
    return bounds([round(value / 100, 6) for value in points])
