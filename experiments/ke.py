"""Ke et al., Tables 1 and 2, and the validation curves of Figure 2.

usage: python -m experiments.ke [ke_fc100] [ke_miniimagenet]

Each set takes hours on a CPU, and the same command resumes.
"""

import functools
import itertools

from dynfew.settings import PretrainSettings, TrainSettings
from dynfew.storage import Json
from experiments import common
from experiments.runs import Run, outcome

SHOTS = (1, 5)
_METHODS: dict[str, Json] = {
    "bi_attention": {},
    "bi_pooled": {"feature_map": False},
    "bi_product": {"comparator": "bi_product"},
    "relation_net": {"comparator": "relation_net"},
}
# The part of the paper's 12,000 steps that each method takes, so that two cores suffice.
_STEPS = {
    "fc100": {"bi_attention": 12000, "bi_pooled": 2000, "bi_product": 2000, "relation_net": 1000},
    "miniimagenet": {"bi_attention": 1000, "bi_pooled": 1000, "bi_product": 1000},
}
_PROTONET = TrainSettings(encoder="mean", comparator="euclidean", residual=False, ways=5, steps=0)


def long_runs(name: str) -> list[Run]:
    """The backbone's pretraining, then each comparator from there, end to end."""
    splits = common.splits_of(name, complete=True)
    del splits["all"]
    settings = PretrainSettings(**common.flagfile(f"ke_{name}_pretrain", PretrainSettings))
    runs = [Run(f"ke_{name}/backbone", {"train": splits["train"]}, settings)]
    for (method, steps), shots in itertools.product(_STEPS[name].items(), SHOTS):
        changes: Json = _METHODS[method] | {"shots": (shots,), "steps": steps}
        whole, used = TrainSettings(**common.flagfile("ke_end_to_end") | changes), dict(splits)
        if method == "relation_net":  # It is here for Figure 2 alone.
            del used["test"]
        runs.append(Run(f"ke_{name}/{method}-{shots}", used, whole, runs[0]))
    return runs


def frozen_runs(name: str) -> list[Run]:
    """ProtoNet and dynfew's own head, each one model for both shot counts."""
    backbone, first, *_ = long_runs(name)
    heads = {"protonet": _PROTONET, "default": TrainSettings(**common.flagfile("ke_default"))}
    return [Run(f"ke_{name}/{key}", first.splits, heads[key], backbone) for key in heads]


def reproduce(name: str) -> Json:
    outcomes = {run.workdir.name: outcome(run) for run in long_runs(name) + frozen_runs(name)}
    return {"seconds": sum(each["seconds"] for each in outcomes.values()), "runs": outcomes}


if __name__ == "__main__":
    common.main({f"ke_{name}": functools.partial(reproduce, name) for name in _STEPS})
