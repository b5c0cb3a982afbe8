"""From labelled images to a trained network in a work directory."""

import dataclasses
from pathlib import Path

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.backbones.weights.registry import load_backbone
from dynfew.errors import DynfewError, log, some
from dynfew.model import domain_photos
from dynfew.model.model import Model
from dynfew.model.opening import MODEL_FILE, open_model
from dynfew.settings import DEFAULT_SHOTS, Architecture, TrainSettings
from dynfew.sources.folders import ImageSet
from dynfew.training import distribution, loop
from dynfew.training.adapters import trainable
from dynfew.training.batcher import require_classes
from dynfew.training.episodic import EpisodicJob
from dynfew.training.examples import load_features
from dynfew.training.network import Network
from dynfew.training.pixels import pixels_for
from dynfew.training.workdir import Workdir

_VALIDATION_SHARE = 0.15
_MOST_VALIDATION_IMAGES = 60  # of a class, when they must be embedded anew each time


def hold_out(classes: ImageSet, seed: int) -> tuple[ImageSet, ImageSet]:
    """(training, validation). The two largest classes train; the rest are sampled across sizes."""
    usable = [label for label, paths in classes.items() if len(paths) > 1]
    if len(usable) < 4:
        raise DynfewError(
            "training needs at least 4 classes with 2 or more images, 2 of them to validate on, "
            f"and there are {len(usable)}"
        )
    shuffled = [usable[i] for i in np.random.default_rng(seed).permutation(len(usable))]
    candidates = sorted(shuffled, key=lambda label: -len(classes[label]))[2:]
    count = max(2, round(_VALIDATION_SHARE * len(usable)))
    held_out = {candidates[index * len(candidates) // count] for index in range(count)}
    return (
        {label: paths for label, paths in classes.items() if label not in held_out},
        {label: paths for label, paths in classes.items() if label in held_out},
    )


def new_network(settings: TrainSettings) -> tuple[Network, Model]:
    """With the model that it starts from: an earlier run's, or else an untrained one."""
    feature_map = settings.feature_map or settings.comparator == "relation_net"
    if Path(settings.backbone, MODEL_FILE).exists():
        start = open_model(settings.backbone, None)
        backbone = start.backbone()
        if settings.image_size not in (None, start.spec.image_size):
            raise DynfewError(f"{settings.backbone} takes {start.spec.image_size}-pixel images")
        if feature_map:
            backbone.spec = dataclasses.replace(backbone.spec, feature_map=True)
    else:
        backbone = load_backbone(
            settings.backbone,
            image_size=settings.image_size,
            width=settings.width,
            feature_map=feature_map,
            seed=settings.seed,
        )
        start = Model(backbone.spec, photos=backbone.photos)
    is_alike = (start.architecture, start.spec) == (settings.architecture, backbone.spec)
    if not settings.frozen:
        backbone = trainable(backbone, settings.seed, settings.adapters)
    network = Network(backbone, settings)
    if is_alike and start.head_weights:
        network.start_from(start)
    return network, start


def _with_shots(settings: TrainSettings, counts: np.ndarray) -> TrainSettings:
    """Unless they are given: the usual counts, as far as two classes can fill them."""
    most = np.sort(counts)[-min(2, len(counts))] - 1
    usual = tuple(count for count in DEFAULT_SHOTS if count <= max(most, 1))
    return dataclasses.replace(settings, shots=settings.shots or usual)


@distribution.explaining_failures()
def train(
    classes: ImageSet, validation: ImageSet | None, path: Path, settings: TrainSettings
) -> loop.History:
    """Leaves in `path` the network that validates best. Without `validation`, holds classes out.

    The stages are: the untrained baseline, domain whitening (for the default head on frozen
    features), and gradient steps.
    """
    if settings.residual and settings.hidden != Architecture.hidden:
        log.warning("--hidden has no effect on dynfew's own head")
    if validation is None:
        classes, validation = hold_out(classes, settings.seed)
    counts = np.array([len(paths) for paths in classes.values()])
    settings = _with_shots(settings, counts)
    require_classes(counts, max(settings.shots), min(2, settings.ways))
    fewest = min(settings.shots) + 1
    if unused := [label for label, paths in classes.items() if len(paths) < fewest]:
        log.warning(f"too few images to train on (under {fewest}) in: {some(unused, 20)}")

    strategy = distribution.choose_strategy(settings.distribute)
    workdir = Workdir(
        path, MODEL_FILE, settings, classes | validation, distribution.is_chief(strategy)
    )
    with strategy.scope():
        network, start = new_network(settings)
    backbone = network.backbone
    if settings.frozen:
        embedder = Embedder(backbone)
        tables = [
            load_features(x, embedder, patches=settings.adapts) for x in (classes, validation)
        ]
    else:
        validation = {
            label: images[:_MOST_VALIDATION_IMAGES] for label, images in validation.items()
        }
        tables = [
            pixels_for(x, backbone.spec, settings.resident_gigabytes) for x in (classes, validation)
        ]
    require_classes(tables[1].counts, 1, 2)
    history = dataclasses.replace(
        start,
        trained_on=(*dict.fromkeys([*start.trained_on, *tables[0].labels]),),
        validated_on=(*dict.fromkeys([*start.validated_on, *tables[1].labels]),),
        photos=start.photos | workdir.photos,
    )
    job = EpisodicJob(network, tables[0], tables[1], settings, strategy, history)
    with workdir.claimed():
        run = loop.Run(job, workdir)
        if run.is_new and settings.last_step and settings.adapts:
            job.whiten_domain()
        outcome = run.descend()
        if workdir.chief:
            images = [image for each in (classes | validation).values() for image in each]
            domain_photos.keep_in(path, Model.load(workdir.result), images)
        return outcome
