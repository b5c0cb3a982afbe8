"""Every backbone that needs no download through the same checks. The ViTs have random weights."""

import dataclasses

import numpy as np
import pytest

from dynfew.backbones.networks.vit import ViT
from dynfew.backbones.runners.graphs import Graphs
from dynfew.backbones.runners.rotation import rotated
from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights import catalogue, pretrained
from dynfew.backbones.weights.registry import load_backbone, restore_backbone
from dynfew.base.runtime import tf
from dynfew.model.tuning import shipped, tuning_of
from dynfew.settings import FROM_SCRATCH
from dynfew.training.adapters import Adapted
from tests.helpers import picture, shake

PIXELS = np.array([picture(kind, 0, (32, 32)) for kind in range(3)])
VITS = [kind for kind, built in pretrained.LEAN.items() if built is ViT]


def vit_weights(kind, width=128):
    shapes = {"patch": (4, 4, 3, width), "position": (64, width)}
    layers = {
        f"{block}.{name}"
        for block in "012"
        for name in ("query", "key", "value", "mix", "expand", "reduce")
    }
    if kind == "SigLIP2":
        shapes["pool.probe"] = (1, width)
        layers |= {f"pool.{name}" for name in ("key", "value", "mix", "expand", "reduce")}
    else:
        shapes |= {"class_token": (1, width), "scale": (width,), "offset": (width,)}
    shapes |= {
        f"{n}.{part}": (width,) * rank
        for n in sorted(layers)
        for part, rank in (("kernel", 2), ("bias", 1))
    }
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}


@pytest.fixture(scope="module", params=[*FROM_SCRATCH, *VITS])
def backbone(request):
    if request.param in VITS:
        return ViT(BackboneSpec(request.param, 32), vit_weights(request.param))
    return load_backbone(request.param, width=1 / 8, image_size=32)


def close(found, expected):
    for part, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(part, wanted, atol=2e-4)


def test_features_have_their_stated_shapes_and_rows_stand_alone(backbone):
    vector, patches, _ = features = backbone(PIXELS, False)
    assert (vector.shape, patches.shape) == ((3, backbone.feature_size), (3, *backbone.patch_shape))
    np.testing.assert_allclose(np.linalg.norm(patches, axis=2), 1, atol=1e-4)
    close(backbone(PIXELS[1:2], False), features.take(slice(1, 2)))


def test_a_graph_xla_and_a_stored_copy_agree(backbone):
    def run(pixels):
        return backbone(pixels, False)

    for compiled in (False, True):
        close(
            tf.function(run, [backbone.pixel_spec], jit_compile=compiled, autograph=False)(PIXELS),
            run(PIXELS),
        )
    restored = restore_backbone(vars(backbone.spec), backbone.stored_weights())
    close(restored(PIXELS, False), run(PIXELS))
    assert restored.fingerprint() == backbone.fingerprint()


def test_a_gpus_filled_batches_and_fused_blocks_change_nothing(backbone):
    runner = Graphs(backbone, exact=False, tiles=False)
    runner.on_gpu, runner.batch, runner._dtype = True, 4, tf.float32
    close(runner(PIXELS), backbone(PIXELS, False))


@pytest.mark.parametrize("kind", VITS)
def test_merged_adapters_compute_what_they_did_in_training(kind):
    spec, weights = BackboneSpec(kind, 32, source_hash="pretrained"), vit_weights(kind)
    base, merged = ViT(spec, weights), ViT(spec, weights)
    adapted = Adapted(base, np.random.default_rng(0))
    close(adapted(PIXELS, True), base(PIXELS, False))
    assert adapted.stored(adapted.get_weights()) == (spec, {})
    merged.spec, adapters = adapted.stored(shake(adapted).get_weights())
    merged.merge(adapters)
    close(merged(PIXELS, False), adapted(PIXELS, True))
    assert np.abs(merged(PIXELS, False).vector - base(PIXELS, False).vector).max() > 0.01
    assert merged.fingerprint() != base.fingerprint() and len(merged.stored_weights()) == 3 * 5 * 2


def test_tiled_features_are_the_whole_and_then_each_quarter(backbone):
    doubled = PIXELS.repeat(2, 1).repeat(2, 2)
    vector, patches, _ = backbone.tiled(doubled)
    close([vector], [backbone(PIXELS, False).vector])
    doubled[:, :32, 32:] = 0
    changes = np.abs(backbone.tiled(doubled).patches - patches).reshape(3, 5, -1).max((0, 2))
    assert (changes > 1e-4).tolist() == [True, False, True, False, False]


@pytest.mark.parametrize("kind", VITS)
def test_rotating_a_vit_changes_nothing(kind):
    spec, weights = BackboneSpec(kind, 32), vit_weights(kind)
    close(ViT(spec, rotated(weights))(PIXELS, False), ViT(spec, weights)(PIXELS, False))


def test_every_named_backbone_is_pinned_tuned_and_its_projection_unchanged():
    sums = {}
    for name, record in catalogue.RECORDS.items():
        assert len(record.revision) == 40 and record.kind in pretrained.LEAN
        assert record.projection[1].shape == (len(record.projection[0]), 192)
        sums[name] = round(float(np.abs(record.projection[1]).sum(dtype=float)), 1)
    assert sums == {"siglip2_base": 4967.0, "dinov2_small": 4712.2, "resnet50": 2850.1}


@pytest.mark.parametrize("name", catalogue.RECORDS)
def test_tuning_goes_by_weights_and_not_by_shape(name):
    record = catalogue.RECORDS[name]
    copy, other = (
        catalogue.with_projection(BackboneSpec(record.kind, 224, source="folder", source_hash=x))
        for x in (record.source_hash, "other weights")
    )
    assert (copy.projection, other.projection) == (name, None)
    assert tuning_of(copy) is shipped(name) and tuning_of(other) is shipped()
    fine_tuned = tuning_of(dataclasses.replace(copy, source_hash=None))
    assert fine_tuned.share == shipped(name).share and fine_tuned.priors is shipped().priors
