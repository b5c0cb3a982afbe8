"""Ke et al., Tables 1 and 2, and the validation curves of Figure 2.

usage: python -m experiments.ke --complete=DIR [ke_fc100] [ke_miniimagenet]

DIR holds the complete sets, as fc100/ and miniimagenet/. A backbone takes hours on a CPU, and the
same command resumes.
"""

import functools

from absl import flags

from dynfew import Dataset
from dynfew.data.named import read_splits
from dynfew.evaluation.benchmark import evaluate
from dynfew.settings import EvaluateSettings
from dynfew.storage import Json
from experiments import common

_COMPLETE = flags.DEFINE_string("complete", None, "Holds the complete sets.")
_METHODS: dict[str, Json] = {
    "Bi-attention": {},
    "ProtoNet": {"encoder": "mean", "comparator": "euclidean", "feature_map": False},
    "RelationNet": {"comparator": "relation_net"},
}


def reproduce(name: str) -> Json:
    splits = read_splits(Dataset(name, data_dir=_COMPLETE.value))
    backbone, rows = common.pretrained(f"ke_{name}_pretrain", splits["train"]), []
    runs = [
        (method, (shots,), common.flagfile("ke_head") | changes | {"shots": (shots,)})
        for method, changes in _METHODS.items()
        for shots in (1, 5)
    ]
    for method, shots, settings in [*runs, ("Default", (1, 5), {})]:
        workdir = f"ke_{name}/{method}-{shots[0]}"
        network, history = common.trained(
            workdir, splits["train"], splits["validation"], backbone=backbone, **settings
        )
        rows += [
            {
                "method": method,
                "shots": r.shots,
                "accuracy": (r.accuracy, r.ci95),
                "curve": history.validation,
            }
            for r in evaluate(network, splits["test"], EvaluateSettings(ways=(5,), shots=shots))
        ]
    return {"rows": rows}


if __name__ == "__main__":
    common.main(
        {f"ke_{name}": functools.partial(reproduce, name) for name in ("fc100", "miniimagenet")}
    )
