"""Finds pretrained weights: converted in the cache, or else at their source."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from dynfew.backbones.networks import dinov2, presets, resnet50, siglip
from dynfew.backbones.networks.base import Backbone
from dynfew.backbones.networks.vit import ViT
from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights import catalogue
from dynfew.base import storage
from dynfew.base.storage import Arrays
from dynfew.errors import DynfewError, log

# The architectures that are written here in plain ops, by `BackboneSpec.kind`.
LEAN: dict[str, Callable[[BackboneSpec, Arrays], Backbone]] = {
    "SigLIP2": ViT,
    "DINOV2Backbone": ViT,
    "ResNetBackbone": resnet50.ResNet50,
}
_FROM_KERAS_HUB = {"DINOV2Backbone": dinov2, "ResNetBackbone": resnet50}


def load_pretrained(source: str, image_size: int | None = None) -> Backbone:
    """By KerasHub handle, or from a local folder. Named backbones come at their pinned revision."""
    prepared = catalogue.prepared_path(source, image_size)
    with contextlib.suppress(OSError, DynfewError):
        meta, weights = storage.unpack(prepared)
        return LEAN[meta["kind"]](catalogue.with_projection(BackboneSpec(**meta)), weights)
    record = catalogue.of_source(source)
    log.info(f"loading {source}")
    with explained(
        f"the backbone {source}", prepared if record else None, Path(source).is_absolute()
    ):
        if record and record.kind == "SigLIP2":
            spec, weights = siglip.load(record, image_size)
        elif record and record.kind == "DINOV2Backbone" and not image_size:
            spec, weights = dinov2.load(record)
        else:
            model, spec = presets.from_keras_hub(_pinned(record) if record else source, image_size)
            spec = dataclasses.replace(spec, source=source)
            if record and not image_size and spec.source_hash != record.source_hash:
                raise ValueError("the weights that came are not the published ones")
            lean = _FROM_KERAS_HUB.get(spec.kind)
            if lean is None or not lean.fits(model.get_config()):
                return presets.KerasBackbone(dataclasses.replace(spec, kind="preset"), model)
            weights = lean.convert({weight.path: weight.numpy() for weight in model.weights})
    with contextlib.suppress(OSError):  # Without a cache, starting is only slower.
        storage.save(prepared, dataclasses.asdict(spec), weights)
    return LEAN[spec.kind](catalogue.with_projection(spec), weights)


def _pinned(record: catalogue.Record) -> str:
    """A local folder, because a KerasHub handle cannot name a revision."""
    import huggingface_hub as hub

    files = ["config.json", "model.safetensors"]
    if record.kind == "DINOV2Backbone":
        files.append("preprocessor_config.json")
    paths = [hub.hf_hub_download(record.repository, f, revision=record.revision) for f in files]
    return str(Path(paths[0]).parent)


@contextlib.contextmanager
def explained(what: str, prepared: Path | None, is_local: bool = False) -> Iterator[None]:
    """Turns a failure to load into advice. `prepared` is the file that would spare the download."""
    try:
        yield
    except DynfewError:
        raise
    except Exception as error:  # Each hub client has exceptions of its own.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        if prepared:
            advice = (
                "Without a network, use this backbone once on a machine that has one, and copy "
                f"{prepared.name} from the `backbones` folder of its dynfew cache to {prepared}"
            )
        elif is_local:
            advice = "Check that it is in that place, and whole."
        else:
            advice = (
                "Check the name and the connection. Without a network, use this backbone once on "
                "a machine that has one, and copy its download cache ($HF_HOME for hf://) here."
            )
        raise DynfewError(f"could not load {what}: {reason}\n{advice}") from error
