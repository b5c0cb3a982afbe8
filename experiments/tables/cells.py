"""What the tables share."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import SupportsFloat

from dynfew.storage import Json

# A header, then rows.
Table = Iterable[Sequence[object]]
Maker = Callable[[Json], Table]

RESULTS = Path(__file__).parent.parent / "results"
BACKBONES = {"siglip2_base": "SigLIP 2", "dinov2_small": "DINOv2-S", "resnet50": "ResNet-50"}


def percent(mean: float, interval: float) -> str:
    return f"{100 * mean:.1f} ± {100 * interval:.1f}"


def change(mean: float, interval: float) -> str:
    return f"{100 * mean:+.1f} ± {100 * interval:.1f}"


def share(value: SupportsFloat) -> str:
    return f"{100 * float(value):.1f}"


def recorded(name: str) -> Json:
    return dict(json.loads((RESULTS / f"{name}.json").read_text("utf-8")))
