"""Converts DINOv2 (Oquab et al. 2023) to the weights of `ViT`."""

import math
from typing import Any

import numpy as np

from dynfew.backbones.networks.transformer import HEAD_WIDTH
from dynfew.backbones.spec import BackboneSpec
from dynfew.backbones.weights import download
from dynfew.backbones.weights.catalogue import Record
from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays

# Of the published tensors. The record's own hash is of KerasHub's form of them.
_CHECKPOINT_HASH = "b1820a25d8ef5e4c63a42f8f534586d6"
_SIZE, _MEANS, _DEVIATIONS = 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load(record: Record) -> tuple[BackboneSpec, Arrays]:
    """The named one, from its Transformers checkpoint. That spares it KerasHub's extra."""
    weights = convert(_as_in_keras_hub(download.tower(record, "", _CHECKPOINT_HASH)))
    spec = BackboneSpec(
        record.kind,
        _SIZE,
        scale=tuple(1 / 255 / deviation for deviation in _DEVIATIONS),
        offset=tuple(
            -mean / deviation for mean, deviation in zip(_MEANS, _DEVIATIONS, strict=True)
        ),
        source=record.source,
        source_hash=record.source_hash,
    )
    return spec, weights


def _as_in_keras_hub(tensors: Arrays) -> Arrays:
    found = {}
    for name, tensor in tensors.items():
        name = name.replace("layer.", "layers_").replace(
            "output.dense", "attention.attention_output"
        )
        if "norm" in name:
            name = name.replace("weight", "gamma").replace("bias", "beta")
        elif name.endswith("weight"):
            name = name.replace("weight", "kernel")
            tensor = tensor.T if tensor.ndim == 2 else tensor.transpose(2, 3, 1, 0)
        found[name.replace(".", "/")] = tensor
    [position] = found["embeddings/position_embeddings"]
    side = math.isqrt(len(position))
    wanted = _SIZE // len(found["embeddings/patch_embeddings/projection/kernel"])
    grid = tf.image.resize(position[1:].reshape(side, side, -1), [wanted] * 2, "bicubic").numpy()
    resized = np.concat([position[:1], grid.reshape(wanted**2, -1)])
    return found | {"embeddings/interpolated_position_embeddings": resized[None]}


def fits(config: dict[str, Any]) -> bool:
    """Whether a KerasHub DINOv2 has the plain architecture of `ViT`."""
    return bool(
        not config["num_register_tokens"]
        and not config["use_swiglu_ffn"]
        and config["hidden_dim"] == config["num_heads"] * HEAD_WIDTH
    )


def convert(source: Arrays) -> Arrays:
    """KerasHub's weights, with every constant gain and shift folded into a matrix."""
    position = source["embeddings/interpolated_position_embeddings"][0]
    patch = "embeddings/patch_embeddings/projection"
    width = position.shape[-1]
    weights = {
        "class_token": source["embeddings/cls_token"][0] + position[:1],
        "position": position[1:] + source[f"{patch}/bias"],
        "patch": source[f"{patch}/kernel"],
        "scale": source["layernorm/gamma"],
        "offset": source["layernorm/beta"],
    }
    for index in range(sum(name.endswith("query/kernel") for name in source)):
        at = f"encoder/layers_{index}"
        for name, layer, norm, gain in (
            ("query", "attention/attention/query", "norm1", HEAD_WIDTH**-0.5),
            ("key", "attention/attention/key", "norm1", 1),
            ("value", "attention/attention/value", "norm1", 1),
            ("expand", "mlp/fc1", "norm2", 1),
        ):
            kernel = source[f"{at}/{layer}/kernel"].reshape(width, -1) * gain
            bias = source[f"{at}/{layer}/bias"].ravel() * gain
            weights[f"{index}.{name}.kernel"] = source[f"{at}/{norm}/gamma"][:, None] * kernel
            weights[f"{index}.{name}.bias"] = bias + source[f"{at}/{norm}/beta"] @ kernel
        for name, layer, scale in (
            ("mix", "attention/attention/attention_output", "layer_scale1"),
            ("reduce", "mlp/fc2", "layer_scale2"),
        ):
            gains = source[f"{at}/{scale}/lambda1"]
            kernel = source[f"{at}/{layer}/kernel"].reshape(-1, width)
            weights[f"{index}.{name}.kernel"] = kernel * gains
            weights[f"{index}.{name}.bias"] = source[f"{at}/{layer}/bias"] * gains
    return {name: weight.astype(np.float32) for name, weight in weights.items()}
