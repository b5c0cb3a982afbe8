"""Ke et al., Tables 1 and 2, and the validation curves of Figure 2.

usage: python -m experiments.ke [ke_fc100] [ke_miniimagenet] [ke_fc100_end_to_end] [...]

Each takes hours on a CPU, and the same command resumes.
"""

import functools
import itertools
from collections.abc import Callable

from dynfew.base.storage import Json
from dynfew.settings import PretrainSettings, TrainSettings
from dynfew.sources.folders import ImageSet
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
FROZEN_STEPS = 2000  # of the paper's schedule, which hold three quarters of its summed rate
_FROZEN_IMAGES = 200  # of each class that a head trains or validates on


def pretraining(name: str, recipe: str, after: Run | None = None) -> Run:
    """Of flags/RECIPE_pretrain.flags, on the set's training classes."""
    settings = PretrainSettings(**common.flagfile(f"{recipe}_pretrain", PretrainSettings))
    classes = common.splits_of(name, complete=True)["train"]
    return Run(f"{recipe}/backbone", {"train": classes}, settings, after)


def frozen_splits(name: str) -> dict[str, ImageSet]:
    """Every test image, and some of the others."""
    splits = common.splits_of(name, complete=True)
    return {"test": splits["test"]} | {
        split: {label: paths[:_FROZEN_IMAGES] for label, paths in splits[split].items()}
        for split in ("train", "validation")
    }


def frozen_runs(name: str) -> list[Run]:
    """Two rounds of pretraining, then each head on the backbone's features."""
    heads = {
        "protonet": _nearest_mean("euclidean"),
        "cosine": _nearest_mean("cosine"),
        "default": TrainSettings(**common.flagfile("ke_default")),
    }
    for method, shots in itertools.product(("bi_pooled", "bi_product"), SHOTS):
        heads[f"{method}-{shots}"] = _as_in_the_paper(method, shots, FROZEN_STEPS, frozen=True)
    first, recipe, splits = pretraining(name, f"ke_{name}"), f"ke_{name}_again", frozen_splits(name)
    second = pretraining(name, recipe, first)
    return [first, second, *(Run(f"{recipe}/{key}", splits, heads[key], second) for key in heads)]


def end_to_end_runs(name: str) -> list[Run]:
    """A weaker backbone's pretraining, then each comparator from there, through the backbone."""
    recipe, splits = f"ke_{name}_sgd", common.splits_of(name, complete=True)
    del splits["all"]
    runs = [backbone := pretraining(name, recipe)]
    for (method, steps), shots in itertools.product(_STEPS[name].items(), SHOTS):
        settings, used = _as_in_the_paper(method, shots, steps, frozen=False), dict(splits)
        if method == "relation_net":  # It is here for Figure 2 alone.
            del used["test"]
        runs.append(Run(f"{recipe}/{method}-{shots}", used, settings, backbone))
    return [*runs, Run(f"{recipe}/protonet", splits, _nearest_mean("euclidean"), backbone)]


def _as_in_the_paper(method: str, shots: int, steps: int, frozen: bool) -> TrainSettings:
    changes: Json = {"shots": (shots,), "steps": steps, "freeze_backbone": frozen}
    return TrainSettings(**common.flagfile("ke_end_to_end") | _METHODS[method] | changes)


def _nearest_mean(comparator: str) -> TrainSettings:
    return TrainSettings(encoder="mean", comparator=comparator, residual=False, ways=5, steps=0)


def reproduce(runs: Callable[[str], list[Run]], name: str) -> Json:
    outcomes = [(run.workdir.name, outcome(run)) for run in runs(name)]
    return {"seconds": sum(each["seconds"] for _, each in outcomes), "runs": dict(outcomes)}


if __name__ == "__main__":
    common.main(
        {
            f"ke_{name}{ending}": functools.partial(reproduce, runs, name)
            for ending, runs in (("", frozen_runs), ("_end_to_end", end_to_end_runs))
            for name in _STEPS
        }
    )
