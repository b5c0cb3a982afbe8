"""The loop that `train` and `pretrain` share: steps, validation, summaries and checkpoints."""

import abc
import collections
import copy
import dataclasses
import functools
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from dynfew.base import storage
from dynfew.base.layers import Module
from dynfew.base.progress import progress
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays
from dynfew.errors import DynfewError, log
from dynfew.settings import RunSettings
from dynfew.training import distribution
from dynfew.training.examples import Examples
from dynfew.training.feed import Drawn, Feed
from dynfew.training.optimizer import Optimizer, learning_rate
from dynfew.training.step import Mode, training_step
from dynfew.training.workdir import Workdir

_CHECKPOINT_SECONDS = 30
_SUMMARY_EVERY = 50  # steps


@dataclasses.dataclass
class History:
    """How far a run has come. `validation` holds (step, accuracy) pairs."""

    step: int = 0
    validation: list[tuple[int, float]] = dataclasses.field(default_factory=list)

    @property
    def best(self) -> tuple[int, float]:
        """The latest of the best validations: the one whose weights were kept."""
        return max(reversed(self.validation), key=lambda pair: pair[1])

    def __str__(self) -> str:
        if not self.validation:  # Only the chief validates.
            return f"finished {self.step} steps"
        return (
            f"kept step {self.best[0]} of {self.step}: validation accuracy {self.best[1]:.1%}, "
            f"from {self.validation[0][1]:.1%} at step 0"
        )


class Job(abc.ABC):
    """What is being trained, and on what. Its batches take one of so many `graphs`."""

    graph_name: str  # in summaries, before the number that picks a graph
    validates_first_step = True  # which holds whatever was fitted in closed form

    def __init__(
        self,
        trained: Module,
        examples: Examples,
        graphs: int,
        settings: RunSettings,
        strategy: tf.distribute.Strategy,
        backbone_rate: float = 1.0,
    ) -> None:
        self.settings, self.strategy = settings, strategy
        self.mode = Mode.of(settings, graphs, trained, strategy.num_replicas_in_sync)
        self.feed = Feed(examples, settings.resident_gigabytes, strategy)
        self.state = Module()
        self.state.trained = trained
        with strategy.scope():
            self.state.optimizer = Optimizer(trained, settings, backbone_rate)

    def untraced_step(self, loss: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
        """`loss` takes a batch with its rows, and is a mean over the first dimension."""
        return training_step(
            lambda *batch: loss(*self.feed.rows(batch)),
            self.state.optimizer,
            self.strategy,
            self.mode.xla,
            self.feed.resident,
        )

    def steps(self, start: int, stop: int) -> Iterator[tuple[int, tf.Tensor]]:
        """Takes them, and gives each one's graph and loss. It never waits for the device."""
        rate = functools.partial(learning_rate, self.settings)
        for key, batch in self.feed.batches(self.draw, rate, start, stop):
            # A plain call checks the inputs' types twice, which is most of Python's time in a step.
            graph = self.graph(key)
            yield key, graph._call_flat([*batch], graph.captured_inputs)

    def restore(self, weights: Arrays) -> None:
        """From a checkpoint."""
        self.state.set_weights(weights)

    @abc.abstractmethod
    def draw(self, step: int) -> Drawn: ...

    @abc.abstractmethod
    def graph(self, key: int) -> Any:
        """A trace of `untraced_step`."""

    @abc.abstractmethod
    def validate(self) -> dict[str, float]:
        """The `accuracy` from 0 to 1, and any of its parts by name."""

    @abc.abstractmethod
    def result(self, weights: Arrays) -> bytes:
        """These weights of what is trained, as they are stored."""


class Run:
    """A job in its work directory, from the checkpoint if there is one.

    A new run has validated and kept its untrained weights, so training can only improve on them.
    """

    def __init__(self, job: Job, workdir: Workdir) -> None:
        self._job, self._workdir, self.history = job, workdir, History()
        self._losses: list[tuple[int, tf.Tensor]] = []  # since the last summary
        self._writer, self._written = ThreadPoolExecutor(1), Future[None]()
        self._written.set_result(None)
        restored = workdir.restore()
        self.is_new = restored is None
        if restored:
            meta, weights = restored
            self.history = History(meta["step"], [(at, value) for at, value in meta["validation"]])
            job.restore(weights)
            self._require_result()
            log.info(f"resuming at step {self.history.step} of {job.settings.last_step}")
        distribution.require_same_step(job.strategy, self.history.step)
        self._summaries = (
            tf.summary.create_file_writer(str(workdir.path / "summaries"))
            if workdir.chief
            else tf.summary.create_noop_writer()
        )
        with self._summaries.as_default():
            settings = json.dumps(dataclasses.asdict(job.settings), indent=2)
            tf.summary.text(
                "settings", f"    {settings}".replace("\n", "\n    "), self.history.step
            )
        if self.is_new and workdir.chief:
            self._validate()
            workdir.keep(job.result(job.state.trained.get_weights()))

    def descend(self) -> History:
        """Takes gradient steps up to the last."""
        job, history, settings = self._job, self.history, self._job.settings
        saved, is_chief = time.monotonic(), self._workdir.chief
        steps = job.steps(history.step, settings.last_step)
        with self._writer, progress(steps, "training", settings.last_step, history.step) as bar:
            for loss in bar:
                history.step += 1
                self._losses.append(loss)
                at_an_end = history.step in (int(job.validates_first_step), settings.last_step)
                validates = at_an_end or history.step % settings.validate_every == 0
                saves = validates or time.monotonic() > saved + _CHECKPOINT_SECONDS
                if saves or history.step % _SUMMARY_EVERY == 0:
                    bar.set_postfix(loss=self._mean_loss(), refresh=False)
                if saves:
                    if is_chief:
                        self._checkpoint(validates)
                    saved = time.monotonic()
            if is_chief and not settings.last_step:
                self._checkpoint(validate=False)
        self._written.result()
        self._summaries.close()
        return history

    def _mean_loss(self) -> float:
        """Reads the losses back, which waits for the device, and summarises them."""
        keys, tensors = zip(*self._losses, strict=True)
        losses, self._losses, by_graph = (
            tf.stack(tensors).numpy(),
            [],
            collections.defaultdict(list),
        )
        for back, (key, loss) in enumerate(zip(keys, losses, strict=True), 1 - len(losses)):
            _require_finite(np.isfinite(loss), self.history.step + back)
            by_graph[f"loss_{self._job.graph_name}_{key}"].append(loss)
        rate = learning_rate(self._job.settings, self.history.step - 1)
        means = {name: float(np.mean(x)) for name, x in (by_graph | {"loss": losses}).items()}
        self._summarise("train", means | {"learning_rate": rate})
        return means["loss"]

    def _require_result(self) -> None:
        """Writes a lost result again if the checkpoint holds the same weights."""
        if not self._workdir.chief or self._workdir.has_whole_result():
            return
        best, latest = self.history.best[0], self.history.step
        if best != latest:
            raise DynfewError(
                f"{self._workdir.result} is missing or damaged. It held step {best}, and the "
                f"checkpoint holds step {latest}: restore the file, or choose a new work directory"
            )
        log.warning(f"{self._workdir.result} was missing or damaged, and is written again")
        self._workdir.keep(self._job.result(self._job.state.trained.get_weights()))

    def _checkpoint(self, validate: bool) -> None:
        """Later steps do not change a value that was read, so a thread writes it meanwhile."""
        values = {name: v.read_value() for name, v in self._job.state.named_variables().items()}
        size = tf.add_n([tf.nn.l2_loss(value) for value in values.values()])
        _require_finite(np.isfinite(size), self.history.step)
        if validate:
            self._validate()
        self._written.result()
        self._written = self._writer.submit(self._write, copy.deepcopy(self.history), values)

    def _write(self, history: History, values: dict[str, tf.Tensor]) -> None:
        weights = {name: value.numpy() for name, value in values.items()}
        if history.best[0] == history.step:
            self._workdir.keep(self._job.result(storage.under("trained", weights)))
        self._workdir.checkpoint(dataclasses.asdict(history), weights)

    def _validate(self) -> None:
        figures = self._job.validate()
        self._summarise("validation", figures)
        self.history.validation.append((self.history.step, figures["accuracy"]))

    def _summarise(self, group: str, figures: dict[str, float]) -> None:
        with self._summaries.as_default(), tf.device("CPU"):
            for name, value in figures.items():
                tf.summary.scalar(f"{group}/{name}", value, self.history.step)


def _require_finite(finite: bool, step: int) -> None:
    if not finite:
        raise DynfewError(
            f"the loss turned NaN or infinite at step {step}, and nothing from that step was "
            "saved: try a lower --learning_rate in a new work directory"
        )
