"""Ke et al.: Tables 1 and 2, and the validation curves of Figure 2.

usage: python -m experiments.ke [ke_miniimagenet] [ke_fc100] [--backbones=DIR] [--at_once=N]
                                [--end_to_end_steps=N]

Each takes minutes on a GPU and hours on a CPU. The same command resumes.
"""

import functools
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
END_TO_END_STEPS = flags.DEFINE_integer(
    "end_to_end_steps", None, "Cuts the training through the backbone short, for a CPU."
)
_CURVE_STEPS = 2000  # Figure 2 is about the first 10 epochs, and shows 20.
_FROZEN_IMAGES = 200  # of each class that a head on a frozen backbone trains or validates on


def _backbone(name: str) -> str:
    if BACKBONES.value:
        return str(Path(BACKBONES.value, name))
    return common.pretrained(f"ke_{name}_pretrain", common.splits_of(name, complete=True)["train"])


def table(name: str) -> Json:
    backbone, runs = _backbone(name), {}

    def add(row: str, recipe: str, frozen: bool = True, **changes: Any) -> None:
        given: Json = common.flagfile(recipe) | {"backbone": backbone, "freeze_backbone": frozen}
        most = _FROZEN_IMAGES if frozen else None
        runs[row] = Run(f"ke_{name}/{row}", name, TrainSettings(**given | changes), most)

    add("default", "ke_default")
    add("union", "ke_union")
    # f_φ starts from random weights, for which the paper's SGD is far too slow.
    add("f_phi", "ke_union", comparator="mlp", optimizer="adam")
    cut = {"steps": END_TO_END_STEPS.value} if END_TO_END_STEPS.value else {}
    for n in (1, 5):
        if name == "fc100":
            add(f"end_to_end-{n}", "ke_bi_attention", frozen=False, shots=n, **cut)
        add(f"bi_attention-{n}", "ke_bi_attention", shots=n)
    for n, steps in ((n, common.STEPS.value or _CURVE_STEPS) for n in (1, 5)):
        add(f"as_written-{n}", "ke_as_written", shots=n, steps=steps)
        add(f"relation_net-{n}", "ke_as_written", shots=n, steps=steps, comparator="relation_net")
    for row, comparator in (("protonet", "euclidean"), ("cosine", "cosine")):
        add(row, "ke_union", encoder="mean", comparator=comparator, steps=0)
    return outcomes(runs)


if __name__ == "__main__":
    common.main({f"ke_{x}": functools.partial(table, x) for x in ("miniimagenet", "fc100")})
