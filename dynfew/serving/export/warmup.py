"""Sample requests: an export is checked on one for each signature, and a server warms up."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from dynfew.base.runtime import tf
from dynfew.base.storage import Arrays

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"


def sample_image() -> bytes:
    buffer = io.BytesIO()
    ramp = Image.linear_gradient("L").resize((48, 40))
    Image.merge("RGB", [ramp, ramp.rotate(90), ramp.rotate(200)]).save(buffer, "PNG")
    return buffer.getvalue()


def sample_request(inputs: dict[str, tf.TensorSpec], label: str | None) -> Arrays:
    """One row, with 2 of whatever has no fixed size, and random features."""
    values = {"count": 2, "support_labels": b"a", "label": (label or "").encode()}
    request, rng = {}, np.random.default_rng(0)
    for name, spec in inputs.items():
        shape = [1, *(size or 2 for size in spec.shape[1:])]
        value = sample_image() if spec.dtype == tf.string else rng.normal(size=shape)
        request[name] = tf.constant(values.get(name, value), spec.dtype, shape).numpy()
    return request


def write_warmup(export: Path, inputs: Arrays) -> None:
    """For `serving_default` alone: each signature takes seconds, and a server waits for all."""
    # These protos import TensorFlow, which `runtime` must have started first.
    from tensorflow_serving.apis import prediction_log_pb2

    record = prediction_log_pb2.PredictionLog()
    request = record.predict_log.request
    request.model_spec.signature_name = "serving_default"
    for name, value in inputs.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
    (export / WARMUP_FILE).parent.mkdir()
    with tf.io.TFRecordWriter(str(export / WARMUP_FILE)) as writer:
        writer.write(record.SerializeToString())
