"""The pretrained backbones that dynfew knows by name. Nothing here needs TensorFlow."""

import contextlib
import dataclasses
import functools
import json
from pathlib import Path, PureWindowsPath

import numpy as np

from dynfew.backbones.spec import BackboneSpec, hash_weights
from dynfew.base import disk, storage
from dynfew.errors import DynfewError

PROJECTIONS = Path(__file__).with_name("projections")


@dataclasses.dataclass(frozen=True)
class Record:
    """Patches come from after the first `patch_layer` blocks or stages."""

    name: str
    repository: str
    revision: str
    kind: str
    patch_layer: int
    source_hash: str
    text_download: str | None = None  # the size of its text tower, if it has one
    text_hash: str | None = None

    @property
    def source(self) -> str:
        return f"hf://{self.repository}"

    @functools.cached_property
    def projection(self) -> tuple[np.ndarray, np.ndarray]:
        """A centre [C] and a matrix [C, k], from `experiments.tuning`.

        Galleries store patches through it, so a released one must never change.
        """
        _, arrays = storage.unpack(PROJECTIONS / f"{self.name}.npz")
        return arrays["centre"].astype(np.float32), arrays["projection"].astype(np.float32)


RECORDS = {
    record.name: record
    for record in (
        Record(
            name="siglip2_base",
            repository="google/siglip2-base-patch16-224",
            revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
            kind="SigLIP2",
            patch_layer=7,
            source_hash="18961e504f32bb65c0c1bb0ae3d0b23b",
            text_download="1.1 GB",
            text_hash="3603bc231e76de98d0788015815ef63d",
        ),
        Record(
            name="dinov2_small",
            repository="facebook/dinov2-small",
            revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
            kind="DINOV2Backbone",
            patch_layer=8,
            source_hash="74e918897a786d4b7ee256d3da9270d4",
        ),
        Record(
            name="resnet50",
            repository="timm/resnet50.a1_in1k",
            revision="767268603ca0cb0bfe326fa87277f19c419566ef",
            kind="ResNetBackbone",
            patch_layer=3,
            source_hash="02b26e45b8a5f02b54b3520a6d745ab2",
        ),
    )
}


def of_source(source: str | None) -> Record | None:
    return next((record for record in RECORDS.values() if record.source == source), None)


def with_text_tower(spec: BackboneSpec) -> Record | None:
    """A text tower suits only the very image tower that it was trained with."""
    records = (record for record in RECORDS.values() if record.text_download)
    return next((record for record in records if record.source_hash == spec.source_hash), None)


def with_projection(spec: BackboneSpec) -> BackboneSpec:
    """A projection suits the weights that it was fitted to, wherever those were loaded from."""
    names = (record.name for record in RECORDS.values() if record.source_hash == spec.source_hash)
    return dataclasses.replace(spec, projection=next(names, None))


def prepared_path(source: str, image_size: int | None) -> Path:
    """Converted weights stay on disk, which spares later starts KerasHub and the network."""
    files = sorted(Path(source).glob("*.*")) if Path(source).is_dir() else []
    key = [source, image_size, [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files]]
    return disk.cache_dir() / "backbones" / f"{hash_weights([np.array(json.dumps(key))])}.npz"


def prepared_spec(name: str) -> BackboneSpec | None:
    """Of a named backbone that has been used before. Its weights are not read."""
    with contextlib.suppress(KeyError, OSError, DynfewError):
        meta, _ = storage.unpack(prepared_path(RECORDS[name].source, None), arrays=False)
        return with_projection(BackboneSpec(**meta))
    return None


def public_name(spec: BackboneSpec) -> str:
    """A name that gives nothing away of the machine's folders."""
    if record := of_source(spec.source):
        return record.name
    if spec.source is None or "://" in spec.source:
        return spec.source or spec.kind
    return PureWindowsPath(spec.source).name  # It knows both kinds of separator.
