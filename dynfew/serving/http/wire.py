"""TF Serving's JSON: requests and replies in row and in column format, and metadata."""

import base64
import binascii
from typing import Any

from dynfew.base.storage import Arrays, Json
from dynfew.errors import DynfewError

INPUTS = {"serving_default": ["images"], "verify": ["images", "label"], "embed": ["images"]}
_TYPES = {"O": "DT_STRING", "b": "DT_BOOL", "f": "DT_FLOAT"}


def read_request(body: Any) -> tuple[str, dict[str, list[bytes]]]:
    """The signature's name, and each of its inputs."""
    if not isinstance(body, dict):
        raise DynfewError("JSON Value: the request must be an object")
    name = body.get("signature_name") or "serving_default"
    if not isinstance(name, str) or name not in INPUTS:
        raise DynfewError(f'Serving signature name: "{name}" not found in signature def')
    if ("instances" in body) == ("inputs" in body):
        raise DynfewError("Missing 'inputs' or 'instances' key, or both are given")
    wanted, given = INPUTS[name], body.get("instances", body.get("inputs"))
    if "instances" in body:
        if not isinstance(given, list) or not given:
            raise DynfewError("No values in 'instances' array")
        rows = [_named(each, wanted) for each in given]
        columns = {key: [row[key] for row in rows] for key in wanted}
    else:
        columns = _named(given, wanted)
    if not all(
        isinstance(x, list) and x and len(x) == len(columns["images"]) for x in columns.values()
    ):
        raise DynfewError("all inputs must be lists with the same number of rows, and at least one")
    return name, {key: [*map(_bytes, values)] for key, values in columns.items()}


def reply(outputs: Arrays, by_row: bool) -> Json:
    columns = {name: values.tolist() for name, values in outputs.items()}
    if not by_row:
        return {"outputs": columns}
    return {
        "predictions": [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
    }


def signature(name: str, outputs: Arrays) -> Json:
    """Its description, from its `outputs` for some request."""

    def tensor(key: str, kind: str, inner: tuple[int, ...] = ()) -> Json:
        dimensions = [{"size": str(size), "name": ""} for size in (-1, *inner)]
        shape = {"dim": dimensions, "unknown_rank": False}
        return {"dtype": _TYPES[kind], "tensor_shape": shape, "name": f"{name}_{key}:0"}

    return {
        "inputs": {key: tensor(key, "O") for key in INPUTS[name]},
        "outputs": {key: tensor(key, x.dtype.kind, x.shape[1:]) for key, x in outputs.items()},
        "method_name": "tensorflow/serving/predict",
    }


def _named(value: Any, wanted: list[str]) -> Json:
    """A lone input needs no name."""
    named = value if isinstance(value, dict) and {*value} != {"b64"} else {"images": value}
    if {*named} != {*wanted}:
        raise DynfewError(f"this signature takes the inputs {', '.join(wanted)}")
    return named


def _bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="replace")
    if not (isinstance(value, dict) and {*value} == {"b64"} and isinstance(value["b64"], str)):
        raise DynfewError('each input must be a string, or {"b64": "..."}')
    try:
        return base64.b64decode("".join(value["b64"].split()), validate=True)
    except (binascii.Error, ValueError) as error:
        raise DynfewError("Unable to base64 decode") from error
