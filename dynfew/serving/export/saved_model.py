"""Writes a SavedModel, checks it, and only then lets a server see it."""

import datetime
import errno
import itertools
import json
import os
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dynfew.backbones.weights import catalogue
from dynfew.base.runtime import tf
from dynfew.base.storage import Json
from dynfew.errors import DynfewError
from dynfew.images.decoding import MAX_PHONE_PIXELS, MAX_PIXELS
from dynfew.model.relational import MOST_EXAMPLES
from dynfew.serving.export.checks import check
from dynfew.serving.export.decoding.formats import LONGEST_SIDE
from dynfew.serving.export.signatures import MOST_PATCH_EXAMPLES, Servable
from dynfew.serving.export.warmup import sample_request, write_warmup

DESCRIPTION_FILE = "assets.extra/dynfew.json"
_VERSION = 1


def export(servable: Servable, base: Path, shots: Sequence[int]) -> Path:
    """Returns `base`/N, one above the highest number there."""
    _require_same_kind(base, _kind(servable))
    signatures = {name: trace() for name, trace in servable.signatures(shots).items()}
    base.mkdir(parents=True, exist_ok=True)
    partial = base / f".partial-{uuid.uuid4().hex}"  # The server ignores all but numbers.
    try:
        _write(servable, partial, signatures)
        return _publish(partial)
    except tf.errors.OpError as error:
        raise DynfewError(f"could not write the export to {base}: {error.message}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _kind(servable: Servable) -> str:
    return "gallery" if servable.labels else "model"


def _versions(base: Path) -> list[int]:
    return [int(p.name) for p in base.glob("*") if p.name.isascii() and p.name.isdigit()]


def _require_same_kind(base: Path, kind: str) -> None:
    """A server would switch to the new version, and its callers would send the wrong inputs."""
    described = (base / str(number) / DESCRIPTION_FILE for number in sorted(_versions(base)))
    for file in [*filter(Path.is_file, described)][-1:]:
        try:
            found = json.loads(file.read_bytes())["kind"]
        except (ValueError, KeyError, TypeError) as error:
            raise DynfewError(f"{file} is damaged or was not written by dynfew") from error
        if found != kind:
            raise DynfewError(
                f"{base} serves a {found}, and the default signature of a {kind} takes other "
                "inputs: choose another --output"
            )


def _write(servable: Servable, path: Path, signatures: dict[str, Any]) -> None:
    for function in signatures.values():
        library = function.graph.as_graph_def().library
        if any(f.attr["_XlaMustCompile"].b for f in library.function):
            raise DynfewError("this backbone needs XLA, which TF Serving disables by default")
    root = tf.Module()
    root.weights = servable.variables
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(path), signatures, options)

    loaded = tf.saved_model.load(str(path))
    label = servable.labels[0] if servable.labels else None
    requests = {
        name: sample_request(function.structured_input_signature[1], label)
        for name, function in loaded.signatures.items()
    }
    check(servable, signatures, loaded.signatures, requests)
    write_warmup(path, requests["serving_default"])
    description = json.dumps(_describe(servable, list(signatures)), indent=2, ensure_ascii=False)
    (path / DESCRIPTION_FILE).write_text(description, "utf-8")


def _describe(servable: Servable, signatures: list[str]) -> Json:
    backbone, photos = servable.backbone, servable.photos
    source = backbone.spec.source or ""
    return {
        "version": _VERSION,
        "kind": _kind(servable),
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "tensorflow": tf.__version__,
        "backbone": source if "://" in source else catalogue.public_name(backbone.spec),
        "backbone_fingerprint": backbone.fingerprint(),
        "image_size": backbone.spec.image_size,
        "feature_size": backbone.feature_size,
        "patch_shape": backbone.patch_shape,
        "max_pixels": MAX_PIXELS,
        "max_jpeg_pixels": MAX_PHONE_PIXELS,
        "max_side": LONGEST_SIDE,
        "max_examples": MOST_PATCH_EXAMPLES,
        "max_examples_seen": MOST_EXAMPLES,
        "domain": photos and {"measured_on": photos.source, "photos": len(photos.images.vector)},
        "signatures": signatures,
        "labels": servable.labels,
    }


def _publish(partial: Path) -> Path:
    """One rename. It fails on a number that another export has just taken: then try the next."""
    for file in filter(Path.is_file, partial.rglob("*")):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())
    numbers = itertools.count(max(_versions(partial.parent), default=0) + 1)
    while True:
        try:
            return partial.rename(partial.with_name(str(next(numbers))))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
