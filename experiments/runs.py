"""Long trainings, declared as data. Each runs in a process of its own, and resumes."""

import multiprocessing
from pathlib import Path
from typing import NamedTuple

from absl import flags

from dynfew import Dataset
from dynfew.base.storage import Json
from dynfew.model.opening import open_model
from dynfew.settings import EvaluateSettings, TrainSettings
from dynfew.sources.datasets.named import read_splits
from dynfew.training.evaluation.benchmark import evaluate
from dynfew.training.train import train
from experiments import common

AT_ONCE = flags.DEFINE_integer("at_once", 1, "Trainings that share the machine.")


class Run(NamedTuple):
    """On a complete named set. It trains and validates on the `most` first images of a class."""

    name: str
    dataset: str
    settings: TrainSettings
    most: int | None = None


def outcomes(runs: dict[str, Run]) -> Json:
    """Each one's `validation` curve, and its 5-way `test` accuracies by shots."""
    tasks = [(run, common.data_root(), Path(common.RUNS.value, run.name)) for run in runs.values()]
    with multiprocessing.get_context("spawn").Pool(AT_ONCE.value, maxtasksperchild=1) as pool:
        return {"runs": dict(zip(runs, pool.starmap(_outcome, tasks, 1), strict=True))}


def _outcome(run: Run, data_root: Path, workdir: Path) -> Json:
    return common.remembered(workdir / "outcome.json", lambda: _trained(run, data_root, workdir))


def _trained(run: Run, data_root: Path, workdir: Path) -> Json:
    splits = read_splits(Dataset(run.dataset, data_dir=data_root / run.dataset))
    training, validation = (
        {label: images[: run.most] for label, images in splits[split].items()}
        for split in ("train", "validation")
    )
    history, shots = train(training, validation, workdir, run.settings), run.settings.shots
    protocol = EvaluateSettings(ways=(5,), shots=(min(shots), max(shots)))
    results = evaluate(open_model(workdir, None), splits["test"], protocol)
    test = {each.shots: (each.accuracy, each.ci95) for each in results}
    return {"validation": history.validation, "test": test}
