"""What the tables share."""

import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import SupportsFloat

from dynfew.base.storage import Json

# A header, then rows.
Table = Iterable[Sequence[object]]
Maker = Callable[[Json], Table]

RESULTS = Path(__file__).parent.parent / "results"
HARD = 7  # The hard sets come first.
BACKBONES = {"siglip2_base": "SigLIP 2", "dinov2_small": "DINOv2-S", "resnet50": "ResNet-50"}


def percent(mean: float, interval: float) -> str:
    return f"{100 * mean:.1f} ± {100 * interval:.1f}"


def change(mean: float, interval: float) -> str:
    return f"{100 * mean:+.1f} ± {100 * interval:.1f}"


def share(value: SupportsFloat) -> str:
    return f"{100 * float(value):.1f}"


def pair(first: SupportsFloat, second: SupportsFloat) -> str:
    return f"{100 * float(first):.0f} / {100 * float(second):.0f}"


def with_mean(rows: Json, keys: Sequence[str]) -> Table:
    for name, row in rows.items():
        yield name, *(share(row[key]) for key in keys)
    yield "**Mean**", *(share(statistics.mean(row[key] for row in rows.values())) for key in keys)


def recorded(name: str) -> Json:
    return dict(json.loads((RESULTS / f"{name}.json").read_text("utf-8")))
