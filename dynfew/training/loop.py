"""The loop that `train` and `pretrain` share: steps, validation, summaries and checkpoints."""

import abc
import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dynfew.base.layers import BatchNorm, Module
from dynfew.base.progress import progress
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays
from dynfew.errors import DynfewError, log
from dynfew.settings import RunSettings
from dynfew.training import distribution
from dynfew.training.optimizer import Optimizer, learning_rate
from dynfew.training.workdir import Workdir

_CHECKPOINT_SECONDS = 30
_LOSS_EVERY = 10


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
    """What is being trained, and on what."""

    def __init__(
        self, trained: Module, settings: RunSettings, strategy: tf.distribute.Strategy
    ) -> None:
        self.settings = settings
        self.strategy = strategy
        self.dtype = tf.bfloat16 if settings.mixed_precision else tf.float32
        self.state = Module()
        self.state.trained = trained
        with strategy.scope():
            self.state.optimizer = Optimizer(trained, settings)
        xla = settings.xla
        normalises = any(isinstance(module, BatchNorm) for module in trained.submodules)
        if xla and normalises and strategy.num_replicas_in_sync > 1:
            log.warning("training without XLA, in which replicas cannot share batch statistics")
            xla = False
        self.untraced_step = distribution.training_step(
            self.loss, self.state.optimizer, strategy, xla
        )

    def restore(self, weights: Arrays) -> None:
        """From a checkpoint."""
        self.state.set_weights(weights)

    @abc.abstractmethod
    def loss(self, *batch: tf.Tensor) -> tf.Tensor:
        """The mean over the batch's first dimension, which replicas divide among them."""

    @abc.abstractmethod
    def batches(self, start: int, stop: int) -> Iterable[Sequence[tf.Tensor]]: ...

    @abc.abstractmethod
    def step(self, number: tf.Tensor, rate: tf.Tensor, batch: Sequence[tf.Tensor]) -> tf.Tensor:
        """Runs a trace of `untraced_step`."""

    @abc.abstractmethod
    def validate(self) -> float:
        """An accuracy from 0 to 1."""

    @abc.abstractmethod
    def result(self) -> bytes:
        """The present weights, as they are stored."""


def by_step(
    draw: Callable[[int], Sequence[object]],
    types: Sequence[np.typing.DTypeLike],
    start: int,
    stop: int,
) -> tf.data.Dataset:
    """`draw(step)` for each step, prefetched."""
    dtypes = [tf.as_dtype(np.dtype(kind)) for kind in types]
    batches = tf.data.Dataset.range(start, stop).map(
        lambda step: tuple(tf.numpy_function(lambda s: tuple(draw(int(s))), [step], dtypes))
    )
    return batches.prefetch(2)


class Run:
    """A job in its work directory, from the checkpoint if there is one.

    A new run has validated and kept its untrained weights, so training can only improve on them.
    """

    def __init__(self, job: Job, workdir: Workdir) -> None:
        self._job, self._workdir, self.history = job, workdir, History()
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
        if self.is_new and workdir.chief:
            self._validate()

    def descend(self) -> History:
        """Takes gradient steps up to the last."""
        job, history, settings = self._job, self.history, self._job.settings
        saved = time.monotonic()
        batches = job.batches(history.step, settings.last_step)
        bar = progress(batches, "training", settings.last_step, history.step)
        for batch in bar:
            rate = learning_rate(settings, history.step)
            loss = float(
                job.step(tf.constant(float(history.step)), tf.constant(float(rate)), batch)
            )
            history.step += 1
            _require_finite(math.isfinite(loss), history.step)
            if not self._workdir.chief:
                continue
            if history.step % _LOSS_EVERY == 0:
                self._summarise("train/loss", loss)
                self._summarise("train/learning_rate", rate)
                bar.set_postfix(loss=loss, validation=history.validation[-1][1], refresh=False)
            at_an_end = history.step in (1, settings.last_step)
            due = at_an_end or history.step % settings.validate_every == 0
            if due or time.monotonic() > saved + _CHECKPOINT_SECONDS:
                self._checkpoint(validate=due)
                saved = time.monotonic()
        if self._workdir.chief and not settings.last_step:
            self._checkpoint(validate=False)
        self._summaries.close()
        return history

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
        self._workdir.keep(self._job.result())

    def _checkpoint(self, validate: bool) -> None:
        weights = self._job.state.get_weights()
        _require_finite(all(np.isfinite(w).all() for w in weights.values()), self.history.step)
        if validate:
            self._validate()
        self._workdir.checkpoint(dataclasses.asdict(self.history), weights)

    def _validate(self) -> None:
        accuracy = self._job.validate()
        self._summarise("validation/accuracy", accuracy)
        self.history.validation.append((self.history.step, accuracy))
        if self.history.best[0] == self.history.step:
            self._workdir.keep(self._job.result())

    def _summarise(self, name: str, value: float) -> None:
        with self._summaries.as_default():
            tf.summary.scalar(name, value, self.history.step)


def _require_finite(finite: bool, step: int) -> None:
    if not finite:
        raise DynfewError(
            f"the loss turned NaN or infinite at step {step}, and nothing from that step was "
            "saved: try a lower --learning_rate in a new work directory"
        )
