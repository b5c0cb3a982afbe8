"""What `train --gallery` gains at 24 examples a class, beside PEFT on the same backbone.

usage: python -m experiments.adapters [adapters] [adapters_speed]

On two cores a set takes a quarter of an hour, and PEFT over half an hour. The same command resumes.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from absl import flags

import dynfew
from dynfew.backbones.weights.catalogue import RECORDS
from dynfew.base.storage import Json
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.sources.folders import read_classes
from dynfew.training.loop import Job
from experiments import common
from experiments.measures import auroc

WEIGHTS = flags.DEFINE_string(
    "weights",
    RECORDS[DEFAULT_BACKBONE].repository,
    "SigLIP 2 for the peer: a hub name or a folder.",
)
SETS = "blood", "plankton", "seedlings", "satellite"
_EXAMPLES, _MOST_CLASSES, _TIMED_STEPS = 24, 12, 4
Photos = dict[str, list[str]]


def _drawn(folder: Path) -> tuple[Photos, Photos, list[str]]:
    """Examples, test photos, and strangers: photos of one class in five, which is not enrolled."""
    rng = np.random.default_rng(0)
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
    members = gallery.predict([file for files in test.values() for file in files])
    is_right = np.array([each.label for each in members]) == truth
    is_sure = np.array([each.verdict == "sure" for each in members])
    outsiders = gallery.predict(strangers)
    admitted = np.mean([each.verdict == "sure" for each in outsiders])
    known = ([each.known_probability for each in side] for side in (members, outsiders))
    return {
        "photos": len(truth),
        "auroc": auroc(*map(np.array, known)),
        "accuracy": is_right.mean(),
        "sure": 0.9 * is_sure.mean() + 0.1 * admitted,
        "sure_and_wrong": 0.9 * (is_sure & ~is_right).mean() + 0.1 * admitted,
    }


def _enrolled(path: Path, examples: Photos) -> dynfew.Gallery:
    gallery = dynfew.Gallery(path)
    for label, files in examples.items():
        gallery.enroll(files, label, fit=False)
    return gallery


def _ours(folder: Path) -> Json:
    examples, test, strangers = _drawn(folder)
    workdir = Path(common.RUNS.value, "adapters", folder.name)
    shutil.rmtree(workdir, ignore_errors=True)  # A resumed training would spoil its time.
    with tempfile.TemporaryDirectory() as scratch:
        gallery = _enrolled(Path(scratch, "gallery"), examples)
        before, start = _figures(gallery, test, strangers), time.perf_counter()
        history = dynfew.train(gallery=gallery, workdir=workdir, steps=common.STEPS.value)
        found = {"seconds": time.perf_counter() - start, "kept": bool(history.best[0])}
        gallery.enroll(model=workdir)
        after = _figures(gallery, test, strangers)
    return found | {"classes": len(examples), "before": before, "after": after}


def _peft(folder: Path) -> Json:
    return _by_peft(*_drawn(folder)[:2], common.STEPS.value or 100)


def _by_peft(examples: Photos, test: Photos, steps: int) -> Json:
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump([examples, test], file)
        file.flush()
        return common.run_peer("adapters", WEIGHTS.value, file.name, steps)


def outcome(trial: Callable[[Path], Json], name: str) -> Json:
    path = Path(common.RUNS.value, "adapters", f"{name}{trial.__name__}.json")
    return common.remembered(path, lambda: trial(common.data_root() / name))


def adapters() -> Json:
    ours, peft = ({name: outcome(trial, name) for name in SETS} for trial in (_ours, _peft))
    return {"sets": ours, "peft": {name: x["accuracy"] for name, x in peft.items()}}


def adapters_speed() -> Json:
    """Seconds a step. Its 36 images do not depend on the gallery's size, so that is small."""
    examples = {x: files[:8] for x, files in _drawn(common.data_root() / "satellite")[0].items()}
    ends, steps = [], Job.steps

    def timed(*arguments: Any) -> Iterator[Any]:
        for key, loss in steps(*arguments):
            loss.numpy()  # Waits for a GPU.
            ends.append(time.perf_counter())
            yield key, loss

    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(Job, "steps", timed):
        gallery = _enrolled(Path(scratch, "gallery"), examples)
        dynfew.train(gallery=gallery, workdir=Path(scratch, "adapted"), steps=_TIMED_STEPS)
    peer = _by_peft(examples, {x: files[:1] for x, files in examples.items()}, _TIMED_STEPS)
    return {"dynfew": np.median(np.diff(ends)), "peft": peer["step_seconds"]}


if __name__ == "__main__":
    common.main({"adapters": adapters, "adapters_speed": adapters_speed})
