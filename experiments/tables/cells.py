"""What the tables share."""

from collections.abc import Callable, Iterable, Sequence

from dynfew.storage import Json

# A header, then rows.
Table = Iterable[Sequence[object]]
Maker = Callable[[Json], Table]

BACKBONES = {"dinov2_small": "DINOv2-S", "resnet50": "ResNet-50"}


def percent(mean: float, interval: float) -> str:
    return f"{100 * mean:.1f} ± {100 * interval:.1f}"


def change(mean: float, interval: float) -> str:
    return f"{100 * mean:+.1f} ± {100 * interval:.1f}"
