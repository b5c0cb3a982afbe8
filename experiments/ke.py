"""Ke et al., Tables 1 and 2, and the validation curves of Figure 2.

usage: python -m experiments.ke [ke_fc100] [ke_miniimagenet]

Each set takes hours on a CPU, and the same command resumes. `experiments.stablehlo` can do the
long runs on an accelerator first.
"""

import dataclasses
import functools
import itertools

from dynfew.settings import PretrainSettings, TrainSettings
from dynfew.storage import Json
from experiments import common
from experiments.runs import Run, outcome, times

SETS = ("fc100", "miniimagenet")
SHOTS = (1, 5)
_PROTONET = TrainSettings(encoder="mean", comparator="euclidean", residual=False, ways=5, steps=0)


def long_runs(name: str) -> list[Run]:
    """The backbone's pretraining, then each comparator from there, end to end."""
    splits = common.splits_of(name, complete=True)
    del splits["all"]
    settings = PretrainSettings(**common.flagfile(f"ke_{name}_pretrain", PretrainSettings))
    runs = [Run(f"ke_{name}/backbone", name, {"train": splits["train"]}, settings)]
    for method, shots in itertools.product(("bi_attention", "bi_product", "relation_net"), SHOTS):
        changes: Json = {"comparator": method, "shots": (shots,)}
        whole, used = TrainSettings(**common.flagfile("ke_end_to_end") | changes), splits
        if method == "relation_net":  # For Figure 2, whose claim is about the first 10 epochs.
            whole = dataclasses.replace(whole, steps=min(whole.last_step, 1000))
            used = {split: splits[split] for split in ("train", "validation")}
        runs.append(Run(f"ke_{name}/{method}-{shots}", name, used, whole, runs[0]))
    return runs


def frozen_runs(name: str) -> list[Run]:
    """ProtoNet and dynfew's own head, each one model for both shot counts."""
    backbone, first, *_ = long_runs(name)
    heads = {"protonet": _PROTONET, "default": TrainSettings(**common.flagfile("ke_default"))}
    return [Run(f"ke_{name}/{key}", name, first.splits, heads[key], backbone) for key in heads]


def reproduce(name: str) -> Json:
    outcomes = {run.workdir.name: outcome(run) for run in long_runs(name) + frozen_runs(name)}
    return times(list(outcomes.values())) | {"runs": outcomes}


if __name__ == "__main__":
    common.main({f"ke_{name}": functools.partial(reproduce, name) for name in SETS})
