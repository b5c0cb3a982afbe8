"""Writes a plan into the work directory of each long run. This half needs TensorFlow.

usage: python -m experiments.stablehlo.lower [ke_fc100] [ke_miniimagenet] [omniglot_n_way]

A plan holds the programs, the first weights, each step's learning rate and the classes' labels.
"""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from absl import app

from dynfew import storage
from dynfew.data.examples import Examples
from dynfew.data.folders import ImageSet
from dynfew.errors import DynfewError
from dynfew.runtime import tf
from dynfew.settings import PretrainSettings, TrainSettings
from dynfew.storage import Json
from dynfew.training.episodic import EpisodicJob
from dynfew.training.loop import Job
from dynfew.training.optimizer import learning_rate
from dynfew.training.pretraining import PretrainJob
from dynfew.training.train import new_network
from experiments import ke, omniglot
from experiments.runs import Run
from experiments.stablehlo import EPISODES, IMAGES, PLAN_FILE, key_of

_SCALAR = np.zeros((), np.float32)
# TensorFlow marks a variable's new value as an alias of the parameter that brought the old one.
_ALIAS = re.compile(r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>")


class _Programs:
    """Functions of their inputs and of the variables that they use, which are known by name."""

    def __init__(self, model: tf.Module, job: Job) -> None:
        self.weights = model.named_variables()
        self.moments = storage.prefixed("optimizer", job.state.optimizer.named_variables())
        self.lowered: Json = {}

    def add(self, name: str, function: Callable[..., Any], *inputs: Any) -> None:
        """It `reads` variables after its inputs, and `writes` some from numbered outputs."""
        names = {id(each.handle): key for key, each in (self.weights | self.moments).items()}
        specs = [tf.TensorSpec(each.shape, each.dtype) for each in inputs]
        compiled = tf.function(function, jit_compile=True, autograph=False)
        reads = [names[id(each)] for each in compiled.get_concrete_function(*specs).captured_inputs]
        text = compiled.experimental_get_compiler_ir(*specs)(stage="stablehlo")
        # JAX 0.11 refuses this MHLO leftover. A conversion to the same type is a copy too.
        text = text.replace("mhlo.copy", "stablehlo.convert")
        writes = {reads[int(at) - len(inputs)]: int(output) for at, output in _ALIAS.findall(text)}
        self.lowered[key_of(name, *inputs)] = {"text": text, "reads": reads, "writes": writes}


def _pretraining(run: Run, settings: PretrainSettings) -> tuple[_Programs, Json]:
    job = PretrainJob(run.splits["train"], settings, tf.distribute.get_strategy())
    model = job.state.trained
    programs = _Programs(model, job)
    for step in {0, settings.last_step - 1 if settings.early_size else 0}:
        batch = job.shuffler.batch(step)
        programs.add("step", job.untraced_step, _SCALAR, _SCALAR, *batch)
    pixels = tf.zeros([IMAGES, *model.backbone.pixel_spec.shape[1:]], tf.uint8)
    programs.add("classify", lambda x: model.classifier(model.backbone(x, False).vector), pixels)
    return programs, {
        "stored": storage.unpack(job.result())[0],
        "batch_size": job.shuffler.batch_size,
        "training": job.shuffler.training.tolist(),
        "held_out": job.held_out.tolist(),
    }


def _episodic(run: Run, settings: TrainSettings) -> tuple[_Programs, Json]:
    if settings.ways == 1 or settings.adapts:
        raise DynfewError(f"{run.name} fits or validates in NumPy, and cannot be lowered")
    source = run.after.settings if run.after else settings
    fresh = {name: getattr(source, name) for name in ("backbone", "width", "image_size")}
    network = new_network(
        dataclasses.replace(settings, **fresh),
        tuple(run.splits["train"]),
        tuple(run.splits["validation"]),
    )
    backbone, head = network.backbone, network.head
    pixels = np.zeros([IMAGES, *backbone.pixel_spec.shape[1:]], np.uint8)
    row = np.zeros(head.size, np.float32) if settings.frozen else pixels[0]
    table = _blank(run.splits["train"], row)
    job = EpisodicJob(network, table, table, settings, tf.distribute.get_strategy())
    programs = _Programs(network, job)
    programs.add("embed", lambda x: backbone(x, False).vector, pixels)
    if settings.frozen:
        sample = table.rows[table.sample().indices()]
        programs.add("standardise", head.standardise_like, sample)
    ways = min(settings.ways, len(run.splits["validation"]))
    protocols = {"validation": (ways, 5), "test": (5, 15)}  # ways, and queries a class
    for shots in settings.shots:
        _, *batch = dataclasses.replace(job.batcher, shots=[shots]).batch(0)
        programs.add("step", job.untraced_step, _SCALAR, _SCALAR, *batch)
        for ways, queries in (protocols[split] for split in protocols.keys() & run.splits):
            support = tf.zeros([EPISODES, ways, shots, head.size])
            query = tf.zeros([EPISODES, ways * queries, head.size])
            programs.add("logits", lambda s, q: head(s, q, False), support, query)
    return programs, {
        "stored": storage.unpack(network.to_bytes())[0],
        "queries": job.batcher.queries,
        "tasks": job.batcher.tasks,
        "protocols": protocols,
    }


def _blank(classes: ImageSet, row: np.ndarray) -> Examples:
    """A table of the right shape, which is all that lowering needs."""
    counts = [len(paths) for paths in classes.values()]
    return Examples.stacked(list(classes), counts, np.broadcast_to(row, (sum(counts), *row.shape)))


def lower(run: Run) -> None:
    settings = run.settings
    if isinstance(settings, PretrainSettings):
        programs, plan = _pretraining(run, settings)
    else:
        programs, plan = _episodic(run, settings)
    plan |= {
        "recipe": run.recipe(),
        "after": run.after and run.after.name,
        "dataset": run.dataset,
        "splits": {split: list(classes) for split, classes in run.splits.items()},
        "rates": [learning_rate(settings, step) for step in range(settings.last_step)],
        "programs": programs.lowered,
        "weights": list(programs.weights),
        "moments": {name: list(each.shape) for name, each in programs.moments.items()},
    }
    weights = {
        name: variable.numpy()
        for name, variable in programs.weights.items()
        if not (run.after and name.startswith("backbone/"))
    }
    storage.save(run.workdir / PLAN_FILE, plan, weights)


def main(arguments: list[str]) -> None:
    experiments: dict[str, Callable[[], list[Run]]] = {
        **{f"ke_{name}": functools.partial(ke.long_runs, name) for name in ke.SETS},
        "omniglot_n_way": omniglot.long_runs,
    }
    if not set(arguments[1:]) <= set(experiments):
        raise app.UsageError(f"choose from {', '.join(experiments)}")
    for name in arguments[1:] or experiments:
        for run in experiments[name]():
            lower(run)
            print(run.workdir)


if __name__ == "__main__":
    app.run(main)
