"""From photos to answers: throughput beside PyTorch, start-up, latency, memory and fast paths.

usage: python -m experiments.inference_speed [throughput_DTYPE] [latency] [memory] [fast_path]

DTYPE is bfloat16 on a CPU that has it, and otherwise float32.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from dynfew.metric.groups import unit

import dynfew
from dynfew.backbones.embedder import Embedder
from dynfew.backbones.registry import load_backbone
from dynfew.data import images
from dynfew.data.examples import Examples
from dynfew.data.folders import ImageSet
from dynfew.evaluation.episodes import Evaluator, unequal_episodes
from dynfew.evaluation.measures import mean_and_interval
from dynfew.model.network import Network
from dynfew.runtime import fast_dtype, tf
from dynfew.storage import Json
from experiments import common
from experiments.timing import samples, seconds

# Two operations for each multiply-add of the published architecture, at 224 pixels.
_GIGAFLOPS = {"dinov2_small": 12.2, "resnet50": 8.2}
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


def _gallery(folder: str, backbone: str) -> tuple[dynfew.Gallery, Path, Path]:
    """A gallery of Caltech-101's test classes, its photos, and 96 more as they were published."""
    classes = common.splits_of("caltech101")["test"]
    support, queries = (
        _copy(classes, part, Path(folder, name))
        for name, part in (("support", slice(1)), ("queries", slice(1, 5)))
    )
    gallery = dynfew.Gallery(Path(folder, "gallery"))
    gallery.enroll(support, backbone=backbone)
    return gallery, support, queries


def _throughput(backbone: str) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        gallery, support, queries = _gallery(folder, backbone)
        files = sorted(queries.glob("*/*"))
        saved = Path(folder, "peer.npy")
        peer = common.run_peer("throughput", backbone, fast_dtype().name, support, queries, saved)
        rate = len(files) / min(samples(lambda: gallery.predict(queries), 2))
        embedded = Embedder(load_backbone(backbone), exact=True)(files[:16], cached=False)
        ours, theirs = np.array([item.features for item in embedded]), np.load(saved)
    return peer | {
        "dynfew": rate,
        "gigaflops": rate * _GIGAFLOPS[backbone],
        "least_cosine": (unit(ours) * unit(theirs)).sum(1).min(),
    }


def throughput() -> Json:
    square = tf.cast(tf.random.normal([2048, 2048]), fast_dtype())
    product = 2 * 2048**3 / min(samples(lambda: square @ square, 20)) / 1e9
    return {
        "product_gigaflops": product,
        "backbones": {name: _throughput(name) for name in _GIGAFLOPS},
    }


def latency() -> Json:
    def process(*words: object) -> float:
        command = [sys.executable, *map(str, words)]
        return seconds(lambda: subprocess.run(command, capture_output=True, check=True), 3)

    with tempfile.TemporaryDirectory() as folder:
        gallery, _, queries = _gallery(folder, "dinov2_small")
        photo = min(queries.glob("*/*"))
        figures: Json = {
            "import_tensorflow": process("-c", "import tensorflow"),
            "cold_predict": process("-m", "dynfew", "predict", f"--gallery={gallery.path}", photo),
            "help": process("-m", "dynfew", "train", "--help"),
        }
        model = tf.saved_model.load(str(gallery.export(Path(folder, "export"))))
        image, support = tf.constant([photo.read_bytes()]), tf.random.normal([1, 5, 384])
    calls = {
        "serving_default": lambda: model.signatures["serving_default"](images=image),
        "shot_5": lambda: model.signatures["shot_5"](support=support, query=support[:, 0]),
    }
    return figures | {
        name: np.percentile(samples(call, 200), [50, 99]).tolist() for name, call in calls.items()
    }


def memory() -> Json:
    """Peak megabytes of whole commands. Conv-4 makes 10,000 images a matter of seconds."""

    def peak(*words: object) -> float:
        command = [sys.executable, "-c", _PEAK, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return float(done.stdout.splitlines()[-1])

    classes = common.splits_of("miniimagenet")["all"]
    photos = [path for paths in classes.values() for path in paths]
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        support = _copy(classes, slice(8), Path(folder, "support"))
        gallery = Path(folder, "gallery")
        backbone = str(Path(folder, "backbone"))
        dynfew.pretrain(support, backbone, backbone="conv4", image_size=32, steps=5)
        dynfew.Gallery(gallery).enroll(support, backbone=backbone)
        for count in (1000, 10_000):
            (queries := Path(folder, str(count))).mkdir()
            for index in range(count):
                (queries / f"{index}.jpg").symlink_to(photos[index % len(photos)].resolve())
            figures[f"predict_{count}"] = peak("predict", f"--gallery={gallery}", queries)
            run = f"--data={support}", f"--backbone={backbone}", f"--workdir={queries}.run"
            head = "--ways=5", "--noresidual", "--comparator=mlp", "--validate_every=1000"
            figures[f"train_{count}"] = peak("train", *run, *head, f"--steps={count}")
    return figures


def fast_path() -> Json:
    """The same galleries of CUB's birds by each path. Enlarged photos are decoded reduced."""
    birds = list(common.splits_of("cub200")["test"].items())[:20]
    files = [
        images.jpeg(images.decode(path.read_bytes()).resize((1200, 1000)), quality=92)
        for _, paths in birds
        for path in paths[:15]
    ]

    def accuracies(network: Network, **options: Any) -> np.ndarray:
        embedded = Embedder(network.backbone, **options)(files, cached=True)
        rows = np.array([item.features for item in embedded])
        table = Examples.stacked([label for label, _ in birds], [15] * len(birds), rows)
        episodes = unequal_episodes(table, 20, range(1, 6), 10, 100, seed=0)
        return np.array([*map(Evaluator(network.head, trained=False).gallery_accuracy, episodes)])

    results = {}
    for name in _GIGAFLOPS:
        network = Network(load_backbone(name))
        exact, changes = accuracies(network, exact=True), {}
        for path, dtype in (("Reduced decoding", tf.float32), ("and bfloat16", tf.bfloat16)):
            # A CPU without bfloat16 emulates it.
            with mock.patch("dynfew.backbones.embedder.fast_dtype", return_value=dtype):
                changes[path] = mean_and_interval(accuracies(network) - exact)
        results[name] = {"exact": exact.mean(), "changes": changes}
    return {"backbones": results}


if __name__ == "__main__":
    common.main(
        {f"throughput_{fast_dtype().name}": throughput}
        | {f.__name__: f for f in (latency, memory, fast_path)}
    )
