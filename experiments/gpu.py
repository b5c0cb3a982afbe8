"""`pretrain` and `predict` beside PyTorch, for `python -m experiments.speed gpu`.

Without a GPU it runs small, which shows only that it works.
"""

import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dynfew
from dynfew.base.runtime import has_gpu
from dynfew.base.storage import Json
from dynfew.sources.folders import read_classes
from experiments import common
from experiments.timing import in_new_process


def _pretraining(classes: Path, workdir: Path, batch: int, steps: int) -> Json:
    """By the summaries' clock, so with every validation and checkpoint after the first."""
    start = time.time()
    dynfew.pretrain(classes, workdir, batch_size=batch, steps=steps)
    summaries = EventAccumulator(str(workdir / "summaries"), {"tensors": 0}).Reload()
    events = summaries.Tensors("train/loss")
    first, last = events[min(1, len(events) - 2)], events[-1]
    rate = batch * (last.step - first.step) / (last.wall_time - first.wall_time)
    return {"pretrain": rate, "first_step": events[0].wall_time - start}


def _prediction(
    path: Path, photos: Path, examples: dict[str, list[Path]], some: list[Path]
) -> Json:
    """The first call also fits the gallery, starts the GPU and compiles."""
    gallery = dynfew.Gallery(path)
    for label, files in examples.items():
        gallery.enroll(files, label, fit=False)
    start, found = time.perf_counter(), {}
    for name in ("predict_first", "predict"):
        answers = gallery.predict(photos)
        found[name], start = len(answers) / (time.perf_counter() - start), time.perf_counter()
    output = photos.with_name("answers.csv")
    found["job"] = gallery.predict(photos, output=output).rows / (time.perf_counter() - start)
    pairs = [*zip(*(gallery.predict(some, exact=x) for x in (False, True)), strict=True)]
    return found | {
        "same_label": np.mean([a.label == b.label for a, b in pairs]),
        "same_verdict": np.mean([a.verdict == b.verdict for a, b in pairs]),
    }


def gpu() -> Json:
    batch, steps, count, ways = (128, 2000, 20_000, 20) if has_gpu() else (4, 3, 16, 2)
    classes = common.data_root() / "miniimagenet-sample"
    caltech = read_classes(common.data_root() / "caltech101")
    examples = {label: [*map(Path, x[:10])] for label, x in [*caltech.items()][:ways]}
    files = [Path(file) for each in caltech.values() for file in each[10:]]
    with tempfile.TemporaryDirectory() as name:
        (photos := (folder := Path(name)) / "photos" / "all").mkdir(parents=True)
        for number, file in zip(range(count), itertools.cycle(files)):
            (photos / f"{number}.jpg").symlink_to(file.resolve())
        some = files[: min(count, 1000)]
        ours = in_new_process(_pretraining, classes, folder / "run", batch, steps)
        ours |= in_new_process(_prediction, folder / "gallery", photos, examples, some)
        peer = common.run_peer("gpu", classes, photos.parent, batch, min(steps, 300))
    return {"photos": count, "dynfew": ours, "pytorch": peer}
