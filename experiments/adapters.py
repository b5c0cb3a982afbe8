"""What `train --gallery` gains at 24 examples a class, beside PEFT on the same backbone.

usage: python -m experiments.adapters [adapters] [adapters_speed] [--at_once=N]
"""

import json
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
from absl import flags

import dynfew
from dynfew.backbones.weights.catalogue import RECORDS
from dynfew.base.storage import Json
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.sources.folders import read_classes
from experiments import common
from experiments.runs import AT_ONCE

WEIGHTS = flags.DEFINE_string(
    "weights",
    RECORDS[DEFAULT_BACKBONE].repository,
    "SigLIP 2 for the peer: a hub name or a folder.",
)
SETS = "blood", "plankton", "seedlings", "satellite"
_EXAMPLES, _MOST_CLASSES, _DRAWS = 24, 12, 2
Photos = dict[str, list[str]]


def _drawn(folder: Path, draw: int) -> tuple[Photos, Photos, list[str]]:
    """Examples, test photos, and strangers: photos of one class in five, which is not enrolled."""
    rng = np.random.default_rng(draw)
    classes = {x: files for x, files in read_classes(folder).items() if len(files) >= 30}
    labels = rng.permutation([*classes])[:_MOST_CLASSES].tolist()
    photos = {x: rng.permutation([*map(str, classes[x])]).tolist() for x in labels}
    left_out, enrolled = labels[: len(labels) // 5], labels[len(labels) // 5 :]
    examples, test = (
        {x: photos[x][part] for x in enrolled} for part in np.s_[:_EXAMPLES, _EXAMPLES:]
    )
    return examples, test, [file for x in left_out for file in photos[x]]


def _figures(gallery: dynfew.Gallery, test: Photos, strangers: list[str]) -> Json:
    """Shares of a stream in which a tenth of the photos are strangers."""
    truth = np.repeat([*test], [*map(len, test.values())])
    members = gallery.predict([file for files in test.values() for file in files], exact=True)
    is_right = np.array([each.label for each in members]) == truth
    is_sure = np.array([each.verdict == "sure" for each in members])
    admitted = np.mean([each.verdict == "sure" for each in gallery.predict(strangers, exact=True)])
    return {
        "accuracy": is_right.mean(),
        "sure": 0.9 * is_sure.mean() + 0.1 * admitted,
        "sure_and_wrong": 0.9 * (is_sure & ~is_right).mean() + 0.1 * admitted,
    }


def _trial(folder: Path, draw: int, steps: int | None) -> Json:
    examples, test, strangers = _drawn(folder, draw)
    with tempfile.TemporaryDirectory() as scratch:
        gallery, workdir = dynfew.Gallery(Path(scratch, "gallery")), Path(scratch, "adapted")
        for label, files in examples.items():
            gallery.enroll(files, label, exact=True, fit=False)
        before, start = _figures(gallery, test, strangers), time.perf_counter()
        history = dynfew.train(gallery=gallery.path, workdir=workdir, steps=steps)
        found = {"seconds": time.perf_counter() - start, "kept": bool(history.best[0])}
        gallery.enroll(model=workdir, exact=True)
        return found | {"before": before, "after": _figures(gallery, test, strangers)}


def _beside_peft(tasks: list[tuple[Path, int]]) -> list[Json]:
    steps = common.STEPS.value
    with (
        multiprocessing.get_context("spawn").Pool(AT_ONCE.value, maxtasksperchild=1) as pool,
        tempfile.NamedTemporaryFile("w") as file,
    ):
        ours = pool.starmap_async(_trial, [(*task, steps) for task in tasks], 1)
        if AT_ONCE.value == 1:
            ours.wait()
        json.dump([_drawn(*task)[:2] for task in tasks], file)
        file.flush()
        peer = common.run_peer("adapters", WEIGHTS.value, file.name, steps or 100)["trials"]
        return [each | {"peft": theirs} for each, theirs in zip(ours.get(), peer, strict=True)]


def adapters() -> Json:
    trials = _beside_peft([(common.data_root() / x, n) for x in SETS for n in range(_DRAWS)])
    return {"sets": {name: trials[_DRAWS * n :][:_DRAWS] for n, name in enumerate(SETS)}}


def adapters_speed() -> Json:
    """One trial, for an idle machine."""
    [trial] = _beside_peft([(common.data_root() / SETS[0], 0)])
    return {"dynfew": trial["seconds"], "peft": trial["peft"]["seconds"]}


if __name__ == "__main__":
    common.main({"adapters": adapters, "adapters_speed": adapters_speed})
