"""Settings as frozen dataclasses. Each field is also a flag, so this file loads no TensorFlow."""

import dataclasses
import math
from typing import Any

from dynfew.errors import DynfewError

DEFAULT_BACKBONE = "siglip2_base"
DEFAULT_ACCEPT_RATE, DEFAULT_MAX_ERROR, DEFAULT_STRANGER_SHARE = 0.95, 0.05, 0.1
DEFAULT_SHOTS = (1, 2, 3, 4, 5)
LEAST_TO_ADAPT = 10  # examples a class, below which `train --gallery` gains nothing dependable
EXPORT_FORMATS = ("saved_model", "litert", "csv", "folders", "gallery")
FROM_SCRATCH = ("conv4", "mnist_cnn", "resnet12")
_ENCODERS = "relational", "sum", "mean"
_COMPARATORS = "bi_attention", "bi_product", "mlp", "cosine", "euclidean", "relation_net"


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
                if rules["least"] is not None and isinstance(number, str):
                    raise DynfewError(f"{field.name} takes numbers, and not the text {number!r}")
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
class Architecture:
    """Which head a model has: dynfew's own if `residual`, and else a paper's."""

    residual: bool = True
    encoder: str = "relational"
    comparator: str = "bi_attention"
    hidden: int = 256
    as_written: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Checked):
    """What `train` and `pretrain` share."""

    backbone: str = option(
        DEFAULT_BACKBONE,
        "siglip2_base, dinov2_small, resnet50, conv4, mnist_cnn, resnet12, a KerasHub preset, a "
        ".keras file, or a `pretrain` or `train` directory.",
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
    mirror: bool | None = option(
        None, "Let the augmentation mirror images. Default: only those of a named --dataset."
    )
    mixed_precision: bool | None = option(
        None,
        "Compute in bfloat16, on float32 weights. Default: in a long run on a GPU that has it.",
    )
    xla: bool | None = option(None, "Compile each step with XLA. Default: in a long run on a GPU.")
    resident_gigabytes: float = option(
        4.0, "A set of up to this size stays on the device, and a larger one streams.", least=0
    )

    @property
    def last_step(self) -> int:
        return 1500 if self.steps is None else self.steps

    @property
    def augmentation(self) -> str:
        if self.augment != "auto":
            return self.augment
        return "drawings" if self.backbone in ("conv4", "mnist_cnn") else "photos"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings(RunSettings):
    residual: bool | None = option(
        None, "dynfew's own head. Default: unless an --encoder or a --comparator is named."
    )
    encoder: str | None = option(
        None, "The class encoder of a paper's head. Default: relational.", _ENCODERS
    )
    comparator: str | None = option(
        None,
        "How a paper's head compares a query with a class. Default: bi_attention.",
        _COMPARATORS,
    )
    hidden: int = option(256, "In a paper's head: the hidden width of g_θ and f_φ.", least=1)
    as_written: bool = option(False, "Bi-attention exactly as published, which does not learn.")
    adapters: bool = option(True, "Train a pretrained ViT through low-rank adapters, not whole.")
    backbone_rate: float | None = option(
        None,
        "The backbone's share of the learning rate. Default: 0.05 if it is trained already, and 1 "
        "for a new one or for adapters.",
        least=0,
    )
    freeze_backbone: bool | None = option(None, "Default: frozen if it is already trained.")
    feature_map: bool = option(False, "Use the backbone's map, flattened, instead of its mean.")
    shots: tuple[int, ...] = option(
        (),
        "Example counts; one a batch. Default: 1 to 5, as far as the data can fill them.",
        least=1,
    )
    ways: int = option(20, "Classes a task, at most. 1 is yes/no verification.", least=1)
    queries: int | None = option(None, "Queries a class. Default: 3, or 1 if --ways=1.", least=1)
    one_way_loss: bool = option(True, "Add the yes/no loss to the softmax over classes.")

    def __post_init__(self) -> None:
        super().__post_init__()
        is_named = bool(self.encoder or self.comparator or self.as_written)
        if self.residual and is_named:
            raise DynfewError("dynfew's own head has no --encoder or --comparator: drop --residual")
        if self.residual is None:
            object.__setattr__(self, "residual", not is_named)
        if not self.residual:
            for name in ("encoder", "comparator"):
                object.__setattr__(self, name, getattr(self, name) or getattr(Architecture, name))

    @property
    def frozen(self) -> bool:
        if self.freeze_backbone is None:
            return self.backbone not in FROM_SCRATCH
        return self.freeze_backbone

    @property
    def adapts(self) -> bool:
        """Whether it only adapts the default head to a domain, on frozen features."""
        return self.frozen and bool(self.residual)

    @property
    def last_step(self) -> int:
        # Such a head starts close to its best, and soon learns its training classes by heart.
        return 500 if self.steps is None and self.adapts else super().last_step

    @property
    def architecture(self) -> Architecture:
        if self.residual:
            return Architecture()
        fields = dataclasses.fields(Architecture)
        return Architecture(**{field.name: getattr(self, field.name) for field in fields})


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainSettings(RunSettings):
    backbone: str = option(
        "resnet12", f"{', '.join(FROM_SCRATCH)}, or a `pretrain` directory to train further."
    )
    optimizer: str = option(
        "nesterov", "The first two are SGD.", ("nesterov", "momentum", "adam", "muon")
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
