"""From photos to answers: throughput beside the peers, start-up, memory, and the fast path's cost.

usage: python -m experiments.speed [gpu] [overhead] [throughput] [latency] [memory] [...]
"""

import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import dynfew
from dynfew.backbones.weights.catalogue import RECORDS
from dynfew.base.arrays import unit
from dynfew.base.runtime import tf
from dynfew.base.storage import Json
from dynfew.model.fitting import fit, learner_of
from dynfew.model.model import Model
from dynfew.model.opening import open_model
from dynfew.settings import DEFAULT_BACKBONE
from dynfew.sources.folders import ImageSet
from dynfew.training.evaluation.benchmark import mean_and_interval
from dynfew.training.examples import load_features
from experiments import common, sets
from experiments.gpu import gpu
from experiments.overhead import overhead
from experiments.timing import in_new_process, peak_megabytes, samples, seconds

_VITS = (DEFAULT_BACKBONE, "dinov2_small")
_PEAK = (
    "import runpy, sys, atexit; from experiments.timing import peak_megabytes; "
    "atexit.register(lambda: print(peak_megabytes())); "
    "runpy.run_module('dynfew', run_name='__main__')"
)


def _copy(classes: ImageSet, part: slice, folder: Path) -> Path:
    for label, paths in classes.items():
        (folder / label).mkdir(parents=True)
        for path in paths[part]:
            shutil.copy(path, folder / label)
    return folder


def small_gallery(folder: str, backbone: str) -> tuple[dynfew.Gallery, Path, Path]:
    """A gallery of 14 classes of Caltech-101, its photos, and 28 more as they were published."""
    support, queries = (
        _copy(sets.images("Caltech-101"), part, Path(folder, name))
        for name, part in (("support", slice(1)), ("queries", slice(1, 3)))
    )
    gallery = dynfew.Gallery(Path(folder, "gallery"))
    gallery.enroll(support, backbone=backbone)
    return gallery, support, queries


def _throughput(backbone: str) -> Json:
    """For each route, images a second and the mean cosine to PyTorch's float32 vectors."""
    with tempfile.TemporaryDirectory() as folder:
        gallery, support, queries = small_gallery(folder, backbone)
        record, saved = RECORDS[backbone], Path(folder, "vectors.npy")
        routes = common.run_peer(
            "throughput", record.repository, record.revision, support, queries, saved
        )
        for name, exact in (("dynfew --exact", True), ("dynfew", False)):
            vectors = dynfew.embed(queries, backbone=backbone, exact=exact)
            best = min(samples(functools.partial(gallery.predict, queries, exact=exact), 2))
            routes[name] = (
                len(vectors) / best,
                np.vecdot(unit(vectors), unit(np.load(saved))).mean(),
            )
    return routes


def throughput() -> Json:
    return {"backbones": {name: _throughput(name) for name in _VITS}}


def _served(export: str, photo: bytes) -> Json:
    model = tf.saved_model.load(export)
    serve, peaks = model.signatures["serving_default"], {}
    one = seconds(lambda: serve(images=tf.constant([photo])))
    for count in (8, 64):
        serve(images=tf.constant([photo] * count))
        peaks[count] = peak_megabytes()
    return {"seconds": one, "peaks": peaks}


def latency() -> Json:
    def run(*words: object) -> None:
        subprocess.run([sys.executable, *map(str, words)], capture_output=True, check=True)

    def process(*words: object) -> float:
        return seconds(lambda: run(*words), 3)

    with tempfile.TemporaryDirectory() as folder:
        gallery, _, queries = small_gallery(folder, DEFAULT_BACKBONE)
        photo, export = min(queries.glob("*/*")), gallery.export(Path(folder, "export"), shots=[5])
        new = iter(sorted(queries.glob("*/*")))
        enrol = "-m", "dynfew", "enroll", f"--gallery={gallery.path}", "--label=new"
        return {
            "cold_enrol": seconds(lambda: run(*enrol, next(new)), 3),
            "import_tensorflow": process("-c", "import tensorflow"),
            "cold_predict": process("-m", "dynfew", "predict", f"--gallery={gallery.path}", photo),
            "served": in_new_process(_served, str(export), photo.read_bytes()),
        }


def memory() -> Json:
    """Peak megabytes of `predict`. Conv-4 makes 10,000 images a matter of seconds."""

    def peak(gallery: Path, photos: Path, count: int) -> float:
        queries, files = Path(tempfile.mkdtemp(dir=gallery.parent)), sorted(photos.glob("*/*"))
        for index in range(count):
            (queries / f"{index}.jpg").symlink_to(files[index % len(files)])
        command = [sys.executable, "-c", _PEAK, "predict", f"--gallery={gallery}", str(queries)]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return float(done.stdout.splitlines()[-1])

    with tempfile.TemporaryDirectory() as folder:
        gallery, support, queries = small_gallery(folder, DEFAULT_BACKBONE)
        found = {
            DEFAULT_BACKBONE: {count: peak(gallery.path, queries, count) for count in (10, 100)}
        }
        dynfew.pretrain(support, small := str(Path(folder, "conv4")), backbone="conv4", steps=1)
        gallery.enroll(backbone=small)
        # Conv-4 takes 512 images a batch, and fewer would not show its steady state.
        found["conv4"] = {count: peak(gallery.path, queries, count) for count in (2000, 10_000)}
        return {"peaks": found}


def long_list() -> Json:
    """A job's peak megabytes. Its paths lead nowhere, so each takes every step but the backbone."""
    with tempfile.TemporaryDirectory() as folder:
        gallery, peaks = small_gallery(folder, DEFAULT_BACKBONE)[0], {}
        flags = f"--gallery={gallery.path}", f"--output={folder}/answers.csv"
        for count in (100_000, 1_000_000):
            done = subprocess.run(
                [sys.executable, "-c", _PEAK, "predict", *flags, "-"],
                input="".join(f"{folder}/{number}.jpg\n" for number in range(count)),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
            assert done.stdout.startswith(f"{count} rows")
            peaks[count] = float(done.stdout.splitlines()[-1])
    return {"peaks": peaks}


def _changes(name: str, model: Model) -> Json:
    """From exact features to fast ones, on the same galleries: [accuracy, members accepted]."""
    classes = {label: paths[:20] for label, paths in [*sets.images(name).items()][:14]}
    exact, fast = (load_features(classes, model.embedder(exact=x)) for x in (True, False))
    found = []
    for episode in sets.episodes(exact, 14, 10, 12, seed=0):
        of_exact, of_fast = (
            fit(learner_of(table.features(episode.support), episode.owners, model.fit_inputs))
            for table in (exact, fast)
        )
        answers = [
            c(t.features(episode.query))
            for c, t in ((of_exact, exact), (of_fast, fast), (of_exact, fast))
        ]
        found.append(
            [
                [np.mean(a.probabilities.argmax(1) == episode.target), a.known.mean()]
                for a in answers
            ]
        )
    changes = np.array(found) - np.array(found)[:, :1]
    return {
        path: [mean_and_interval(changes[:, index, figure]) for figure in (0, 1)]
        for index, path in ((1, "fast"), (2, "mixed"))
    }


def fast_path() -> Json:
    models = {name: open_model(None, name) for name in _VITS}
    return {"backbones": {b: {n: _changes(n, m) for n in sets.HARD} for b, m in models.items()}}


if __name__ == "__main__":
    common.main(
        {f.__name__: f for f in (gpu, overhead, throughput, latency, memory, long_list, fast_path)}
    )
