"""Long trainings, declared as data. A finished one keeps its figures and its time."""

import dataclasses
import json
import time
from pathlib import Path

from dynfew.base import disk
from dynfew.base.storage import Json
from dynfew.errors import DynfewError
from dynfew.model.opening import open_model
from dynfew.settings import EvaluateSettings, PretrainSettings, TrainSettings
from dynfew.sources.folders import ImageSet
from dynfew.training.evaluation.benchmark import evaluate
from dynfew.training.pretraining import pretrain
from dynfew.training.train import train
from experiments import common


@dataclasses.dataclass(frozen=True)
class Run:
    """A "test" among the `splits` asks for 5-way accuracy.

    The backbone is that of the pretraining `after`, if there is one.
    """

    name: str
    splits: dict[str, ImageSet]
    settings: TrainSettings | PretrainSettings
    after: "Run | None" = None

    @property
    def workdir(self) -> Path:
        return Path(common.RUNS.value, self.name)

    def recipe(self) -> Json:
        """All settings that the result depends on."""
        after = {"after": self.after.recipe()} if self.after else {}
        return dict(json.loads(json.dumps(dataclasses.asdict(self.settings) | after)))


def outcome(run: Run) -> Json:
    """Its `validation` curve, `test` accuracies by shots, and time. Trains, unless that is done."""
    path = run.workdir / "outcome.json"
    if not path.exists():
        start = time.monotonic()
        figures = _train(run) | {"seconds": round(time.monotonic() - start)}
        with disk.replacing(path) as file:
            file.write(json.dumps(figures | {"recipe": run.recipe()}).encode())
    found = dict(json.loads(path.read_bytes()))
    if found.pop("recipe") != run.recipe():
        raise DynfewError(f"{run.workdir} was trained with other settings")
    return found


def _train(run: Run) -> Json:
    settings = run.settings
    if run.after:
        settings = dataclasses.replace(settings, backbone=str(run.after.workdir))
    if isinstance(settings, PretrainSettings):
        return {"validation": pretrain(run.splits["train"], run.workdir, settings).validation}
    history = train(run.splits["train"], run.splits["validation"], run.workdir, settings)
    if "test" not in run.splits:
        return {"validation": history.validation}
    model, classes = open_model(run.workdir, None), run.splits["test"]
    test = {}
    for shots in {min(settings.shots), max(settings.shots)}:
        protocol = EvaluateSettings(ways=(5,), shots=(shots,))
        [result] = evaluate(model, classes, protocol)
        test[str(shots)] = result.accuracy, result.ci95
    return {"validation": history.validation, "test": test}
