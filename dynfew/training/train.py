"""From labelled images to a trained network in a work directory."""

from pathlib import Path

import numpy as np

from dynfew.backbones.embedder import Embedder
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base.runtime import describe_devices
from dynfew.errors import DynfewError, log, some
from dynfew.model.opening import MODEL_FILE
from dynfew.settings import Architecture, TrainSettings
from dynfew.sources.folders import ImageSet
from dynfew.training import distribution, loop
from dynfew.training.batcher import require_classes
from dynfew.training.episodic import EpisodicJob
from dynfew.training.examples import load_features, load_pixels
from dynfew.training.network import Network
from dynfew.training.workdir import Workdir

_VALIDATION_SHARE = 0.15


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


def new_network(settings: TrainSettings) -> Network:
    backbone = load_backbone(
        settings.backbone,
        image_size=settings.image_size,
        width=settings.width,
        feature_map=settings.feature_map or settings.comparator == "relation_net",
        seed=settings.seed,
    )
    return Network(backbone, settings)


@distribution.explaining_failures()
def train(
    classes: ImageSet, validation: ImageSet | None, path: Path, settings: TrainSettings
) -> loop.History:
    """Leaves in `path` the network that validates best. Without `validation`, holds classes out.

    The stages are: the untrained baseline, domain whitening (for the default head on frozen
    features), and gradient steps.
    """
    if settings.residual and settings.architecture != Architecture():
        log.warning("--encoder, --comparator and --hidden have no effect without --noresidual")
    if validation is None:
        classes, validation = hold_out(classes, settings.seed)
    counts = np.array([len(paths) for paths in classes.values()])
    require_classes(counts, max(settings.shots), min(2, settings.ways))
    fewest = min(settings.shots) + 1
    if unused := [label for label, paths in classes.items() if len(paths) < fewest]:
        log.warning(f"too few images to train on (under {fewest}) in: {some(unused, 20)}")

    strategy = distribution.choose_strategy(settings.distribute)
    log.info(f"device: {describe_devices()}")
    workdir = Workdir(
        path, MODEL_FILE, settings, classes | validation, distribution.is_chief(strategy)
    )
    with strategy.scope():
        network = new_network(settings)
    backbone = network.backbone
    if settings.frozen:
        embedder = Embedder(backbone)
        tables = [
            load_features(x, embedder, patches=settings.adapts) for x in (classes, validation)
        ]
    else:
        backbone.unfreeze()
        size, resample = backbone.spec.image_size, backbone.spec.resample
        tables = [load_pixels(part, size, resample) for part in (classes, validation)]
    require_classes(tables[1].counts, 1, 2)
    job = EpisodicJob(network, tables[0], tables[1], settings, strategy)
    with workdir.claimed():
        run = loop.Run(job, workdir)
        if run.is_new and settings.last_step and settings.adapts:
            job.whiten_domain()
        return run.descend()
