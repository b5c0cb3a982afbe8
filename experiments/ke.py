"""Ke et al.: Tables 1 and 2, Figure 2, and what keeps the published head from learning.

usage: python -m experiments.ke [ke_miniimagenet] [ke_fc100] [ke_diagnosis] [--at_once=N]

The tables take minutes on a GPU and days on a CPU. The same command resumes.
"""

import functools
import itertools
from pathlib import Path
from typing import Any

from absl import flags

from dynfew.base.storage import Json
from dynfew.settings import TrainSettings
from experiments import common
from experiments.runs import Run, outcomes

BACKBONES = flags.DEFINE_string(
    "backbones", None, "Holds a `pretrain` directory named after each set. Default: train them."
)
SHOTS = (1, 5)
_CURVE_STEPS = 2000  # Figure 2 is about the first 10 epochs, and shows 20.
_FROZEN_IMAGES = 200  # of each class that the diagnosis trains or validates on


def _backbone(name: str) -> str:
    if BACKBONES.value:
        return str(Path(BACKBONES.value, name))
    return common.pretrained(f"ke_{name}_pretrain", common.splits_of(name, complete=True)["train"])


def _settings(recipe: str, backbone: str, **changes: Any) -> TrainSettings:
    return TrainSettings(**common.flagfile(recipe) | {"backbone": backbone} | changes)


def table(name: str) -> Json:
    recipe = functools.partial(_settings, backbone=_backbone(name))
    short: Json = {"steps": common.STEPS.value or _CURVE_STEPS}
    nearest_mean: Json = {"encoder": "mean", "ways": 5, "steps": 0, "freeze_backbone": True}
    # f_φ starts from random weights, for which the paper's SGD is far too slow.
    from_scratch: Json = {"optimizer": "adam", "backbone_rate": None}
    settings = {
        "union": recipe("ke_union"),
        "f_phi": recipe("ke_union", comparator="mlp", **from_scratch),
        "end_to_end": recipe("ke_union", encoder=None, comparator=None, validate_every=1000),
        **{f"bi_attention-{n}": recipe("ke_bi_attention", shots=n) for n in SHOTS},
        "default": recipe("ke_default"),
    }
    for n in SHOTS:
        settings[f"as_written-{n}"] = recipe("ke_as_written", shots=n, **short)
        settings[f"relation_net-{n}"] = recipe(
            "ke_as_written", shots=n, comparator="relation_net", **short
        )
    for row, comparator in (("protonet", "euclidean"), ("cosine", "cosine")):
        settings[row] = recipe("ke_union", comparator=comparator, **nearest_mean)
    return outcomes({key: Run(f"ke_{name}/{key}", name, each) for key, each in settings.items()})


def ke_diagnosis() -> Json:
    """On FC100's frozen features. It never sees a test class."""
    backbone, adam = _backbone("fc100"), {"optimizer": "adam"}
    changes: dict[str, Json] = {
        "As written": {},
        "With Adam": adam,
        "With Adam, on the map's mean": adam | {"feature_map": False},
        "Paired tokens of the map's mean": {"feature_map": False, "as_written": False},
    }
    frozen: Json = {"freeze_backbone": True, "steps": common.STEPS.value or _CURVE_STEPS}
    runs = {
        f"{label}-{n}": Run(
            f"ke_diagnosis/{number}-{n}",
            "fc100",
            _settings("ke_as_written", backbone, shots=n, **frozen, **changes[label]),
            _FROZEN_IMAGES,
        )
        for (number, label), n in itertools.product(enumerate(changes), SHOTS)
    }
    return outcomes(runs)


if __name__ == "__main__":
    tables = {f"ke_{name}": functools.partial(table, name) for name in ("miniimagenet", "fc100")}
    common.main({**tables, "ke_diagnosis": ke_diagnosis})
