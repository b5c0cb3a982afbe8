"""Runs a SavedModel through TensorFlow's C API, as TF Serving does: no Python loader, no XLA.

It is a process of its own, which imports neither TensorFlow's Python package, Keras nor dynfew.
Each line of input is one Session::Run, and each line of output its result.
"""

import base64
import ctypes as c
import importlib.util
import json
import sys
from pathlib import Path

import numpy as np

TYPES = {1: "float32", 3: "int32", 7: "string", 10: "bool"}
STRING_SIZE = 24  # sizeof(TF_TString)


class Output(c.Structure):
    _fields_ = [("operation", c.c_void_p), ("index", c.c_int)]


def to_json(array):
    if array.dtype == object:
        return ["string", array.shape, [base64.b64encode(item).decode() for item in array.flat]]
    return [array.dtype.name, array.shape, array.ravel().tolist()]


def from_json(kind, shape, values):
    if kind == "string":
        return np.array([base64.b64decode(item) for item in values], object).reshape(shape)
    return np.array(values, kind).reshape(shape)


def main(export):
    folder = Path(importlib.util.find_spec("tensorflow").origin).parent
    c.CDLL(str(folder / "libtensorflow_framework.so.2"), c.RTLD_GLOBAL)
    library = c.CDLL(str(folder / "libtensorflow_cc.so.2"), c.RTLD_GLOBAL)
    library._ZN10tensorflow21DisableXlaCompilationEv()

    def call(name, *arguments, returns=c.c_void_p):
        function = getattr(library, f"TF_{name}")
        function.restype = returns
        return function(*(c.c_void_p(a) if isinstance(a, int) else a for a in arguments))

    def failure():
        if code := call("GetCode", status, returns=c.c_int):
            return {"code": code, "message": call("Message", status, returns=c.c_char_p).decode()}

    def outputs(names):
        pairs = [name.split(":") for name in names]
        found = [Output(call("GraphOperationByName", graph, n.encode()), int(i)) for n, i in pairs]
        return (Output * len(found))(*found)

    def to_tensor(array):
        kind = "string" if array.dtype == object else array.dtype.name
        code = next(code for code, name in TYPES.items() if name == kind)
        size = array.size * (STRING_SIZE if kind == "string" else array.itemsize)
        tensor = call(
            "AllocateTensor", code, (c.c_int64 * array.ndim)(*array.shape), array.ndim, size
        )
        data = call("TensorData", tensor)
        if kind == "string":
            for index, item in enumerate(array.flat):
                call("StringInit", data + STRING_SIZE * index)
                call("StringCopy", data + STRING_SIZE * index, item, len(item))
        elif size:
            c.memmove(data, array.tobytes(), size)
        return tensor

    def to_array(tensor):
        rank = call("NumDims", tensor, returns=c.c_int)
        shape = [call("Dim", tensor, axis, returns=c.c_int64) for axis in range(rank)]
        kind, data = TYPES[call("TensorType", tensor, returns=c.c_int)], call("TensorData", tensor)
        if kind != "string":
            size = call("TensorByteSize", tensor, returns=c.c_size_t)
            return np.frombuffer(c.string_at(data, size) if size else b"", kind).reshape(shape)
        items = [data + STRING_SIZE * index for index in range(int(np.prod(shape)))]
        texts = [
            c.string_at(
                call("StringGetDataPointer", i), call("StringGetSize", i, returns=c.c_size_t)
            )
            for i in items
        ]
        return np.array(texts, object).reshape(shape)

    status, graph = call("NewStatus"), call("NewGraph")
    tags, options = (c.c_char_p * 1)(b"serve"), call("NewSessionOptions")
    session = call(
        "LoadSessionFromSavedModel", options, None, export.encode(), tags, 1, graph, None, status
    )
    assert not failure(), failure()
    assert not {"tensorflow", "keras", "dynfew"} & set(sys.modules)
    for line in sys.stdin:
        feeds, fetches = json.loads(line)
        values = (c.c_void_p * len(feeds))(*(to_tensor(from_json(*v)) for v in feeds.values()))
        results = (c.c_void_p * len(fetches))()
        run = (outputs(feeds), values, len(feeds), outputs(fetches), results, len(fetches))
        call("SessionRun", session, None, *run, None, 0, None, status)
        print(json.dumps(failure() or [to_json(to_array(r)) for r in results]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
