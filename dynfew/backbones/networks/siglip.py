"""Reads the two towers of SigLIP 2 (Tschannen et al. 2025) from a Transformers checkpoint."""

import functools
import math

import numpy as np

from dynfew.backbones.networks.transformer import HEAD_WIDTH
from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights import download
from dynfew.backbones.weights.catalogue import Record
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays


def load(record: Record, image_size: int | None) -> tuple[BackboneSpec, Arrays]:
    """The image tower."""
    weights = convert(download.tower(record, "vision_model.", record.source_hash))
    size = image_size or math.isqrt(len(weights["position"])) * len(weights["patch"])
    side, wanted = math.isqrt(len(weights["position"])), size // len(weights["patch"])
    if wanted != side:
        grid = tf.image.resize(weights["position"].reshape(side, side, -1), [wanted] * 2, "bicubic")
        weights["position"] = grid.numpy().reshape(wanted**2, -1)
    spec = BackboneSpec(
        record.kind, size, source=record.source, source_hash=record.source_hash, resample="bilinear"
    )
    return spec, weights


def load_text(record: Record) -> Arrays:
    """The weights of `TextTower`, with its tokenizer's file as bytes."""
    tokenizer = np.frombuffer(download.small_file(record, "tokenizer.model"), np.uint8)
    return convert_text(download.tower(record, "text_model.", record.text_hash)) | {
        "tokenizer": tokenizer
    }


def convert(source: Arrays) -> Arrays:
    """To the weights of `ViT`."""
    weights = _blocks(source) | {
        "patch": source["embeddings.patch_embedding.weight"].transpose(2, 3, 1, 0),
        "position": source["embeddings.position_embedding.weight"]
        + source["embeddings.patch_embedding.bias"],
    }
    # The pooling head keeps its three projections in one matrix, and always asks the same query.
    source = source | {
        f"{name}.{part}": third
        for part in ("weight", "bias")
        for name, third in zip(
            "qkv", np.split(source[f"head.attention.in_proj_{part}"], 3), strict=True
        )
    }
    probe = source["head.probe"][0] @ source["q.weight"].T + source["q.bias"]
    weights["pool.probe"] = probe * HEAD_WIDTH**-0.5
    dense = functools.partial(_dense, source)
    weights |= dense("pool.key", "k", "post_layernorm")
    weights |= dense("pool.value", "v", "post_layernorm")
    weights |= dense("pool.mix", "head.attention.out_proj")
    weights |= dense("pool.expand", "head.mlp.fc1", "head.layernorm")
    weights |= dense("pool.reduce", "head.mlp.fc2")
    return {name: np.ascontiguousarray(weight, np.float32) for name, weight in weights.items()}


def convert_text(source: Arrays) -> Arrays:
    """The token table is most of the tower, and loses nothing that matters in float16."""
    return {
        "tokens": source["embeddings.token_embedding.weight"].astype(np.float16),
        "position": source["embeddings.position_embedding.weight"],
        **_blocks(source),
        **_dense(source, "head", "head", "final_layer_norm"),
    }


def _blocks(source: Arrays) -> Arrays:
    weights: Arrays = {}
    for index in range(sum(name.endswith("q_proj.weight") for name in source)):
        at = f"encoder.layers.{index}."
        for name, layer, norm, gain in (
            ("query", "self_attn.q_proj", "layer_norm1", HEAD_WIDTH**-0.5),
            ("key", "self_attn.k_proj", "layer_norm1", 1),
            ("value", "self_attn.v_proj", "layer_norm1", 1),
            ("mix", "self_attn.out_proj", None, 1),
            ("expand", "mlp.fc1", "layer_norm2", 1),
            ("reduce", "mlp.fc2", None, 1),
        ):
            weights |= _dense(source, f"{index}.{name}", at + layer, norm and at + norm, gain)
    return weights


def _dense(
    source: Arrays, name: str, layer: str, norm: str | None = None, gain: float = 1
) -> Arrays:
    """One layer, with the gain and shift of the `norm` before it folded in."""
    kernel, bias = source[f"{layer}.weight"].T * gain, source[f"{layer}.bias"] * gain
    if norm:
        bias = bias + source[f"{norm}.bias"] @ kernel
        kernel = source[f"{norm}.weight"][:, None] * kernel
    return {f"{name}.kernel": kernel, f"{name}.bias": bias}
