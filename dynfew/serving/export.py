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

from dynfew.data.images import MAX_PIXELS
from dynfew.errors import DynfewError
from dynfew.model.graph_cache import LARGEST_STATIC_COUNT
from dynfew.runtime import tf
from dynfew.serving.checks import check
from dynfew.serving.signatures import Servable
from dynfew.serving.warmup import sample_request, write_warmup
from dynfew.storage import Json

DESCRIPTION_FILE = "assets.extra/dynfew.json"
_VERSION = 1


def export(servable: Servable, base: Path, shots: Sequence[int]) -> Path:
    """Returns `base`/N, one above the highest number there."""
    if not all(1 <= count <= LARGEST_STATIC_COUNT for count in shots):
        raise DynfewError(
            f"a shot signature takes 1 to {LARGEST_STATIC_COUNT} examples; `shot_any`, which is "
            "always exported, takes any number"
        )
    base.mkdir(parents=True, exist_ok=True)
    partial = base / f".partial-{uuid.uuid4().hex}"  # The server ignores all but numbers.
    try:
        _write(servable, partial, shots)
        return _publish(partial)
    except tf.errors.OpError as error:
        raise DynfewError(f"could not write the export to {base}: {error.message}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _write(servable: Servable, path: Path, shots: Sequence[int]) -> None:
    signatures = servable.signatures(shots)
    for function in signatures.values():
        library = function.graph.as_graph_def().library
        if any(f.attr["_XlaMustCompile"].b for f in library.function):
            raise DynfewError("this backbone needs XLA, which TF Serving disables by default")
    root = tf.Module()
    root.weights = servable.variables()
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, str(path), signatures, options)

    loaded = tf.saved_model.load(str(path))
    label = servable.labels[0] if servable.labels else None
    requests = {
        name: sample_request(function.structured_input_signature[1], label)
        for name, function in loaded.signatures.items()
    }
    check(servable, loaded.signatures, requests)
    write_warmup(path, requests)
    description = json.dumps(_describe(servable, list(signatures)), indent=2, ensure_ascii=False)
    (path / DESCRIPTION_FILE).write_text(description, "utf-8")


def _describe(servable: Servable, signatures: list[str]) -> Json:
    backbone = servable.network.backbone
    return {
        "version": _VERSION,
        "kind": "gallery" if servable.labels else "model",
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "tensorflow": tf.__version__,
        "backbone": backbone.spec.source or backbone.spec.kind,
        "backbone_fingerprint": backbone.fingerprint(),
        "image_size": backbone.spec.image_size,
        "feature_size": backbone.feature_size,
        "max_pixels": MAX_PIXELS,
        "signatures": signatures,
        "labels": servable.labels,
    }


def _publish(partial: Path) -> Path:
    """One rename. It fails on a number that another export has just taken: then try the next."""
    for file in filter(Path.is_file, partial.rglob("*")):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())
    taken = [int(p.name) for p in partial.parent.iterdir() if p.name.isascii() and p.name.isdigit()]
    numbers = itertools.count(max(taken, default=0) + 1)
    while True:
        try:
            return partial.rename(partial.with_name(str(next(numbers))))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
