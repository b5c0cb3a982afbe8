"""How galleries scale, on made-up features in a real gallery file.

usage: python -m experiments.scale
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from dynfew.base.storage import Json
from dynfew.features import Features
from dynfew.gallery.contents import contents_of
from dynfew.gallery.prediction import Predictor
from dynfew.gallery.store.changes import recording
from dynfew.gallery.store.tables import transaction
from dynfew.model.opening import open_model
from experiments import common
from experiments.timing import in_new_process, peak_megabytes, seconds

# backbone, whether with patches, and classes of 5
_GALLERIES = (
    ("siglip2_base", True, 100),
    ("siglip2_base", True, 1000),
    ("siglip2_base", True, 10_000),
    ("dinov2_small", False, 10_000),
)


def _measure(backbone: str, has_patches: bool, classes: int) -> Json:
    model, rng = open_model(None, backbone), np.random.default_rng(0)
    pixels, embedder = np.zeros((1, 224, 224, 3), np.uint8), model.embedder()
    query, _ = embedder.of_pixels(pixels), model.fit_inputs
    size, shape = query.vector.shape[1], query.patches.shape[1:]
    grids = rng.integers(-127, 127, (997, *(shape if has_patches else (0, 0))), np.int8)
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder, "gallery"), time.perf_counter()
        with (
            transaction(path, write=True, create=True) as store,
            recording(store, "enroll") as change,
        ):
            change.set(
                "network", store.add_network(model.to_bytes(), model.fingerprint, backbone, None)
            )
            for label in range(classes):
                for index, row in enumerate(rng.normal(size=size) + rng.normal(size=(5, size))):
                    example = change.add(f"{label}/{index}", str(label))
                    store.put_features(
                        example, model.fingerprint, Features(row, grids[example % 997])
                    )
                    store.put_picture(example, bytes(3000))
        with transaction(path) as store:
            contents = contents_of(store, model)
        contents.save(path, wait=True)
        del contents
        enrol, classifier = time.perf_counter() - start, Predictor(path, model).classifier
    return {
        "enrol_seconds": enrol,
        "query_ms": 1000 * seconds(lambda: classifier(query)),
        "backbone_ms": 1000 * seconds(lambda: embedder.of_pixels(pixels)),
        "peak_gb": peak_megabytes() / 1024,
    }


def scale() -> Json:
    return {
        "results": [{"gallery": each, **in_new_process(_measure, *each)} for each in _GALLERIES]
    }


if __name__ == "__main__":
    common.main({"scale": scale})
