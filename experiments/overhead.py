"""What Python adds to prediction and to a training step, seen on a network too small to matter."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

import dynfew
from dynfew.base.runtime import tf
from dynfew.base.storage import Json
from dynfew.settings import PretrainSettings, TrainSettings
from dynfew.sources.folders import read_classes
from dynfew.training.episodic import EpisodicJob
from dynfew.training.loop import Job
from dynfew.training.pixels import load_pixels
from dynfew.training.pretraining import PretrainJob
from dynfew.training.train import new_network
from experiments import common, sets

_TINY: Json = {"backbone": "conv4", "width": 0.1}
_STEPS = 1000


def _cpu_seconds(work: Callable[[], object]) -> float:
    """Of all threads, in the best of three."""
    found = []
    for _ in range(3):
        start = time.process_time()
        work()
        found.append(time.process_time() - start)
    return min(found)


def _python_in_a_step(job: Job) -> float:
    """With a graph that takes the same inputs and computes nothing."""
    job.untraced_step = lambda loss: lambda now, *batch: now[0]  # type: ignore[method-assign]
    if isinstance(job, EpisodicJob):
        job.graphs = dynfew.GraphCache(job.untraced_step(job.loss), job.signature)
    return _cpu_seconds(lambda: [*job.steps(0, _STEPS)]) / _STEPS


def overhead() -> Json:
    classes, strategy = sets.images("Caltech-101"), tf.distribute.get_strategy()
    everything = read_classes(common.data_root() / "caltech101")
    files = [Path(file) for each in everything.values() for file in each]

    def decode() -> None:
        for file in files:
            np.asarray(Image.open(file).convert("RGB").resize((28, 28)))

    with tempfile.TemporaryDirectory() as folder:
        gallery, tiny = dynfew.Gallery(Path(folder, "gallery")), str(Path(folder, "tiny"))
        dynfew.pretrain(common.data_root() / "caltech101", tiny, **_TINY, steps=1)
        for label, photos in classes.items():
            gallery.enroll(photos[:5], label, backbone=tiny)
        found = {
            "predict": _cpu_seconds(lambda: gallery.predict(files)),
            "decode": _cpu_seconds(decode),
        }
    table, settings = load_pixels(everything, 28), TrainSettings(**_TINY, shots=(1, 2, 3, 4, 5))
    jobs = {
        "pretrain": PretrainJob(everything, frozenset(), PretrainSettings(**_TINY), strategy),
        "train": EpisodicJob(new_network(settings)[0], table, table, settings, strategy),
    }
    per_photo = {name: seconds / len(files) for name, seconds in found.items()}
    return per_photo | {name: _python_in_a_step(job) for name, job in jobs.items()}
