"""Settings as frozen dataclasses. Each field is also a flag, so this file loads no TensorFlow."""

import dataclasses
import math
from typing import Any

from dynfew.errors import DynfewError

DEFAULT_BACKBONE = "siglip2_base"
DEFAULT_ACCEPT_RATE, DEFAULT_MAX_ERROR, DEFAULT_STRANGER_SHARE = 0.95, 0.05, 0.1
DEFAULT_SHOTS = (1, 2, 3, 4, 5)
EXPORT_FORMATS = ("saved_model", "litert", "csv", "folders", "gallery")
FROM_SCRATCH = ("conv4", "mnist_cnn", "resnet12")


def option(
    default: Any, about: str, choices: tuple[str, ...] = (), least: float | None = None
) -> Any:
    return dataclasses.field(
        default=default, metadata={"about": about, "choices": choices, "least": least}
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checked:
    """Refuses a value outside its field's choices or bounds."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, rules = getattr(self, field.name), field.metadata
            if value is None:
                continue
            if isinstance(field.default, tuple):
                values = [value] if isinstance(value, int | str) else value
                object.__setattr__(self, field.name, value := tuple(dict.fromkeys(values)))
                if field.default and not value:
                    raise DynfewError(f"{field.name} needs at least one value")
            if rules["choices"] and value not in rules["choices"]:
                choices = ", ".join(rules["choices"])
                raise DynfewError(f"{field.name} must be one of {choices}, not {value!r}")
            for number in value if isinstance(value, tuple) else [value]:
                if rules["least"] is not None and not rules["least"] <= number < math.inf:
                    raise DynfewError(
                        f"{field.name} must be at least {rules['least']}, not {number}"
                    )


@dataclasses.dataclass(frozen=True)
class Targets:
    """What a classifier's thresholds are set for."""

    accept_rate: float = DEFAULT_ACCEPT_RATE  # of members, as `known`
    max_error: float = DEFAULT_MAX_ERROR  # among `sure` answers
    stranger_share: float = DEFAULT_STRANGER_SHARE  # of the photos that it will be asked about

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            may_be_zero = name == "stranger_share"
            if not (0 < value < 1 or (may_be_zero and value == 0)):
                raise DynfewError(f"{name} must be between 0 and 1, not {value} (5% is 0.05)")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture(Checked):
    residual: bool = option(
        True, "dynfew's own head, on similarities. Off gives the papers' heads, as written."
    )
    encoder: str = option(
        "relational", "With --noresidual: the class encoder.", ("relational", "sum", "mean")
    )
    comparator: str = option(
        "bi_attention",
        "With --noresidual: what compares a query with a class.",
        ("bi_attention", "bi_product", "mlp", "cosine", "euclidean", "relation_net"),
    )
    hidden: int = option(256, "With --noresidual: the hidden width of g_θ and f_φ.", least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Checked):
    """What `train` and `pretrain` share."""

    backbone: str = option(
        DEFAULT_BACKBONE,
        "siglip2_base, dinov2_small, resnet50, conv4, mnist_cnn, resnet12, a KerasHub preset or a "
        "`pretrain` directory.",
    )
    image_size: int | None = option(None, "Pixels a side. Default: the backbone's.", least=16)
    width: float = option(1.0, "Channel multiplier for a backbone made from scratch.", least=0.01)
    steps: int | None = option(
        None, "Default: 1,500, or 500 for the default head on a frozen backbone.", least=0
    )
    batch_size: int | None = option(
        None,
        "Over all replicas. In `train`, tasks a step: by default one for each replica, or 128 "
        "with --ways=1. In `pretrain`, images a step: by default 64.",
        least=1,
    )
    optimizer: str = option("adam", "The last two are SGD.", ("adam", "momentum", "nesterov"))
    learning_rate: float = option(1e-3, "Peak learning rate.", least=0)
    schedule: str = option(
        "cosine",
        "Of the learning rate. `halving` halves it every 1,000 steps, as Ke et al. do.",
        ("cosine", "constant", "halving"),
    )
    weight_decay: float = option(0.0, "On matrices and kernels.", least=0)
    augment: str = option(
        "auto",
        "For a backbone in training. `auto` is `drawings` for conv4 and mnist_cnn, else `photos`.",
        ("auto", "none", "drawings", "photos"),
    )
    validate_every: int = option(200, "Steps between validations.", least=1)
    seed: int = option(0, "Fixes the first weights and every batch.", least=0)
    distribute: str = option(
        "auto",
        "`auto` follows TF_CONFIG, or else uses every GPU there is.",
        ("auto", "mirrored", "multi_worker"),
    )
    mixed_precision: bool = option(False, "Compute in bfloat16. Weights stay float32.")
    xla: bool = option(False, "Compile each step with XLA.")

    @property
    def last_step(self) -> int:
        return 1500 if self.steps is None else self.steps

    @property
    def augmentation(self) -> str:
        if self.augment != "auto":
            return self.augment
        return "drawings" if self.backbone in ("conv4", "mnist_cnn") else "photos"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings(RunSettings, Architecture):
    freeze_backbone: bool | None = option(None, "Default: frozen if it is already trained.")
    feature_map: bool = option(False, "Use the backbone's map, flattened, instead of its mean.")
    shots: tuple[int, ...] = option(DEFAULT_SHOTS, "Example counts; one a batch.", least=1)
    ways: int = option(20, "Classes a task, at most. 1 is yes/no verification.", least=1)
    queries: int | None = option(None, "Queries a class. Default: 3, or 1 if --ways=1.", least=1)
    one_way_loss: bool = option(True, "Add the yes/no loss to the softmax over classes.")

    @property
    def frozen(self) -> bool:
        if self.freeze_backbone is None:
            return self.backbone not in FROM_SCRATCH
        return self.freeze_backbone

    @property
    def adapts(self) -> bool:
        """Whether it only adapts the default head to a domain, on frozen features."""
        return self.frozen and self.residual

    @property
    def last_step(self) -> int:
        # Such a head starts close to its best, and soon learns its training classes by heart.
        return 500 if self.steps is None and self.adapts else super().last_step

    @property
    def architecture(self) -> Architecture:
        return Architecture(
            **{f.name: getattr(self, f.name) for f in dataclasses.fields(Architecture)}
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainSettings(RunSettings):
    backbone: str = option(
        "resnet12", f"{', '.join(FROM_SCRATCH)}, or a `pretrain` directory to train further."
    )
    optimizer: str = option(
        "muon", "The last two are SGD.", ("muon", "adam", "momentum", "nesterov")
    )
    learning_rate: float = option(0.05, "Peak learning rate.", least=0)
    weight_decay: float = option(5e-4, "On matrices and, without Muon, on kernels.", least=0)
    early_size: int | None = option(
        None, "A smaller image size to start at, which grows late in the run (resnet12).", least=16
    )
    invert: bool = option(False, "Train on negatives: MNIST then looks like Omniglot.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateSettings(Checked):
    ways: tuple[int, ...] = option(
        (), "Classes an episode; 1 is balanced yes/no. Default: 5, or all if fewer.", least=1
    )
    shots: tuple[int, ...] = option(DEFAULT_SHOTS, "Example counts, one result each.", least=1)
    unequal: bool = option(False, "One result, for which each class draws its own count.")
    queries: int = option(15, "Queries a class.", least=1)
    episodes: int = option(600, "Episodes a result.", least=2)
    seed: int = option(0, "Fixes the episodes.", least=0)
