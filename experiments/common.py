"""What the experiments share: flags, flagfiles, the peers' environment and result files."""

import importlib.metadata
import json
import os
import platform
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import app, flags

from dynfew import Dataset
from dynfew.base.machine import cores
from dynfew.base.runtime import describe_devices, has_gpu
from dynfew.base.storage import Json
from dynfew.cli import options
from dynfew.model.model import Model
from dynfew.model.opening import open_model
from dynfew.settings import Checked, PretrainSettings, TrainSettings
from dynfew.sources.datasets.named import read_splits
from dynfew.sources.folders import ImageSet
from dynfew.training.loop import History
from dynfew.training.pretraining import pretrain
from dynfew.training.train import train

FOLDER = Path(__file__).parent
DATA = flags.DEFINE_string(
    "data_root", os.environ.get("DYNFEW_DATA"), "Holds a folder for each set."
)
RUNS = flags.DEFINE_string("runs", "runs", "For work directories, so that an experiment resumes.")
RESULTS = flags.DEFINE_string("results", str(FOLDER / "results"), "Where the JSON goes.")
PEERS = flags.DEFINE_string(
    "peers", ".venv-peers/bin/python", "A Python with peers/requirements.txt."
)

STEPS = flags.DEFINE_integer("trial_steps", None, "Cuts every training short, to try a runner.")

# Small parts of the large sets, under --data_root, for experiments that need no more.
_SAMPLES = {"fc100": "cifar100-sample", "miniimagenet": "miniimagenet-sample"}


def data_root() -> Path:
    if not DATA.value:
        raise app.UsageError("give --data_root or set DYNFEW_DATA")
    return Path(DATA.value)


def splits_of(name: str, complete: bool = False) -> dict[str, ImageSet]:
    folder = name if complete else _SAMPLES.get(name, name)
    return read_splits(Dataset(name, data_dir=data_root() / folder))


def flagfile(name: str, settings: type[Checked] = TrainSettings) -> Json:
    """The settings in flags/NAME.flags, as `dynfew train` or `pretrain` would read them."""
    values = flags.FlagValues()
    options.define_run(values, settings)
    values(["experiment", f"--flagfile={FOLDER / 'flags' / name}.flags"])
    return _shortened(options.settings_of(values, settings))


def trained(
    name: str, classes: ImageSet, validation: ImageSet | None, **settings: Any
) -> tuple[Model, History]:
    """Trains in the work directory `name` under --runs, or finishes what is there."""
    workdir = Path(RUNS.value, name)
    history = train(
        classes, validation, workdir, TrainSettings(**_shortened({"mirror": True} | settings))
    )
    return open_model(workdir, None), history


def pretrained(name: str, classes: ImageSet) -> str:
    """The backbone of flags/NAME.flags."""
    workdir = Path(RUNS.value, name)
    pretrain(classes, workdir, PretrainSettings(**flagfile(name, PretrainSettings)))
    return str(workdir)


def _shortened(settings: Json) -> Json:
    return settings if STEPS.value is None else settings | {"steps": STEPS.value}


def remembered(path: Path, compute: Callable[[], Json]) -> Json:
    """Computed once, so that a long experiment resumes."""
    if not path.exists():
        text = json.dumps(compute(), default=float)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return dict(json.loads(path.read_bytes()))


def run_peer(script: str, *arguments: object) -> Json:
    """Runs peers/SCRIPT.py, whose last line of output is JSON."""
    command = [PEERS.value, str(FOLDER / "peers" / f"{script}.py"), *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return dict(json.loads(done.stdout.splitlines()[-1]))


def hardware() -> str:
    cpu = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", cpu)
    bfloat16 = ", AVX-512 bfloat16" if "avx512_bf16" in cpu else ""
    count = "1 core" if cores() == 1 else f"{cores()} cores"
    used = f"{count} of {name[1] if name else platform.processor()}{bfloat16}"
    return f"one {describe_devices()} and {used}" if has_gpu() else used


def main(experiments: dict[str, Callable[[], Json]]) -> None:
    """Runs the experiments named on the command line, or all, and writes NAME.json for each."""

    def run(arguments: list[str]) -> None:
        if unknown := set(arguments[1:]) - set(experiments):
            raise app.UsageError(
                f"no experiment {unknown.pop()}; there are {', '.join(experiments)}"
            )
        for name in arguments[1:] or experiments:
            start = time.monotonic()
            figures = experiments[name]()
            seconds, version = round(time.monotonic() - start), importlib.metadata.version("dynfew")
            result = {"version": version, "hardware": hardware(), "seconds": seconds, **figures}
            rounded = json.loads(
                json.dumps(result, default=float), parse_float=lambda x: float(f"{float(x):.5g}")
            )
            path = Path(RESULTS.value, f"{name}.json")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(rounded, indent=1, ensure_ascii=False) + "\n", "utf-8")
            print(path)

    app.run(run)
