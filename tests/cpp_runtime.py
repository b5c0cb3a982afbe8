"""Calls an export's signatures in the C++ runtime. A Python reload hides real faults."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

from dynfew.base.runtime import tf
from tests import cpp_worker

INVALID_ARGUMENT = 3


class InvalidArgumentError(Exception):
    """What the server turns into a 400."""


def meta_graph(export):
    data = Path(export, "saved_model.pb").read_bytes()
    return saved_model_pb2.SavedModel.FromString(data).meta_graphs[0]


class Session:
    def __init__(self, export, worker):
        self.export, self._worker = Path(export), worker
        defined = meta_graph(export).signature_def
        self.signatures = {name: defined[name] for name in defined if not name.startswith("__")}

    def __call__(self, name, **inputs):
        signature, feeds = self.signatures[name], {}
        assert set(inputs) == set(signature.inputs)
        for key, value in inputs.items():
            kind = cpp_worker.TYPES[signature.inputs[key].dtype]
            array = np.array(value, object if kind == "string" else kind)
            feeds[signature.inputs[key].name] = cpp_worker.to_json(array)
        fetches = {key: output.name for key, output in signature.outputs.items()}
        print(json.dumps([feeds, list(fetches.values())]), file=self._worker.stdin, flush=True)
        reply = json.loads(self._worker.stdout.readline())
        if isinstance(reply, dict):
            raise (InvalidArgumentError if reply["code"] == INVALID_ARGUMENT else RuntimeError)(
                reply["message"]
            )
        return {
            key: cpp_worker.from_json(*value) for key, value in zip(fetches, reply, strict=True)
        }

    def replay_warmup(self):
        """Runs the warm-up records."""
        file = self.export / "assets.extra/tf_serving_warmup_requests"
        replayed = []
        for record in tf.data.TFRecordDataset(str(file)).as_numpy_iterator():
            request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
            # TensorFlow's own parser, which is what the server uses.
            inputs = {
                key: tf.io.parse_tensor(proto.SerializeToString(), proto.dtype).numpy()
                for key, proto in request.inputs.items()
            }
            outputs = self(request.model_spec.signature_name, **inputs)
            assert all(len(value) == 1 for value in outputs.values())
            assert all(outputs.get("ok", [True]))
            replayed.append(request.model_spec.signature_name)
        assert replayed == ["serving_default"]


@contextlib.contextmanager
def running(export):
    command = [sys.executable, cpp_worker.__file__, str(export)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as worker:
        yield Session(export, worker)


@contextlib.contextmanager
def serving(export):
    """Loads an export as the server does, warm-up included."""
    with running(export) as session:
        session.replay_warmup()
        yield session
