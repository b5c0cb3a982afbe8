"""TF Serving's JSON: requests and replies in row and in column format, and metadata."""

import base64
import functools
import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from werkzeug.exceptions import RequestEntityTooLarge

from dynfew.base.storage import Arrays, Json
from dynfew.errors import DynfewError
from dynfew.images.decoding import FORMAT_NAMES
from dynfew.model.rows import by_row

MOST_ROWS = 256
# A body at its limit holds fewer real features than this. Each number takes 32 bytes to read.
_MOST_VALUES = 8_000_000
_NO_FILE = '. Send the bytes of a file as {"b64": "..."}, and not as text, a path, a URL or pixels'
_NAMED = re.compile(rb'\{(?!\s*"b64")')  # An object, other than that of encoded bytes.
_TYPES = {"O": "DT_STRING", "b": "DT_BOOL", "f": "DT_FLOAT", "i": "DT_INT32"}


class _Base64(msgspec.Struct, forbid_unknown_fields=True):
    b64: str


class Tensor(NamedTuple):
    """One row of an input or output. None is any size."""

    dtype: Any
    shape: tuple[int | None, ...] = ()


Tensors = Mapping[str, Tensor]


class Request(NamedTuple):
    signature: str
    inputs: Arrays
    is_by_row: bool = True

    @property
    def rows(self) -> int:
        return max(map(len, self.inputs.values()))

    @property
    def images(self) -> Arrays:
        return {k: x for k, x in self.inputs.items() if x.dtype == object and "label" not in k}


class _Body(msgspec.Struct):
    """`Raw` parts stay text until their types are known."""

    signature_name: str | None = None
    instances: msgspec.Raw = msgspec.Raw()
    inputs: msgspec.Raw = msgspec.Raw()


# A list of which only the first rows are read, so that millions of them take no memory.
_FirstRows = msgspec.defstruct(
    "FirstRows", [(f"row{n}", msgspec.Raw, None) for n in range(MOST_ROWS + 1)], array_like=True
)


def read_request(data: bytes, inputs_of: Callable[[str], Tensors]) -> Request:
    try:
        body = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=_Body)
    except (ValueError, RecursionError) as error:
        raise DynfewError(f"JSON Parse error, and it is no photo either: {error}") from error
    if bool(body.instances) == bool(body.inputs):
        raise DynfewError("Missing 'inputs' or 'instances' key, or both are given")
    types = inputs_of(name := body.signature_name or "serving_default")
    try:
        if body.inputs:
            columns = {key: _rows(x) for key, x in _named(body.inputs, types, False).items()}
        elif rows := [_named(row, types, True) for row in _rows(body.instances)]:
            columns = {key: [row[key] for row in rows] for key in types}
        else:
            raise DynfewError("No values in 'instances' array")
        if data.count(b",") > _MOST_VALUES:
            raise RequestEntityTooLarge(f"a request may have at most {_MOST_VALUES} values")
        inputs = {key: _array(key, columns[key], tensor) for key, tensor in types.items()}
    except (ValueError, OverflowError) as error:
        raise DynfewError(f"JSON Value: {name} takes {', '.join(types)}. {error}") from error
    if len({*map(len, inputs.values())}) > 1:
        raise DynfewError("all inputs must have the same number of rows")
    return Request(name, inputs, bool(body.instances))


def reply(outputs: Arrays, is_by_row: bool) -> Json:
    """`error` is not among TF Serving's outputs, so it comes only where there is one."""
    if is_by_row:
        rows = by_row(outputs)
        return {"predictions": [{k: x for k, x in r.items() if x or k != "error"} for r in rows]}
    return {"outputs": {k: x.tolist() for k, x in outputs.items() if k != "error" or any(x)}}


def explained(error: str) -> str:
    """Why an image cannot be read, with the likely slip if it is no image file at all."""
    return error + _NO_FILE * (FORMAT_NAMES in error)


def signature(name: str, inputs: Tensors, outputs: Tensors) -> Json:
    """Its description."""

    def described(key: str, tensor: Tensor) -> Json:
        dimensions = [{"size": str(size or -1), "name": ""} for size in (None, *tensor.shape)]
        shape, kind = {"dim": dimensions, "unknown_rank": False}, np.dtype(tensor.dtype).kind
        return {"dtype": _TYPES[kind], "tensor_shape": shape, "name": f"{name}_{key}:0"}

    return {
        "inputs": {key: described(key, x) for key, x in inputs.items()},
        "outputs": {key: described(key, x) for key, x in outputs.items()},
        "method_name": "tensorflow/serving/predict",
    }


def too_many_rows() -> RequestEntityTooLarge:
    return RequestEntityTooLarge(f"a request may have at most {MOST_ROWS} rows")


def _rows(text: msgspec.Raw) -> list[msgspec.Raw]:
    rows = [*filter(None, msgspec.structs.astuple(msgspec.json.decode(text, type=_FirstRows)))]
    if len(rows) > MOST_ROWS:
        raise too_many_rows()
    return rows


def _named(text: msgspec.Raw, types: Mapping[str, Any], is_row: bool) -> dict[str, msgspec.Raw]:
    """A lone input needs no name. As in TF Serving, only a row may not have other keys."""
    if len(types) == 1 and not _NAMED.match(text):
        return dict.fromkeys(types, text)
    found = msgspec.json.decode(text, type=_object_with(tuple(types), is_row))
    return msgspec.structs.asdict(found)


@functools.cache
def _object_with(keys: tuple[str, ...], no_others: bool) -> type[msgspec.Struct]:
    fields = [(key, msgspec.Raw) for key in keys]
    return msgspec.defstruct("Inputs", fields, forbid_unknown_fields=no_others)


def _array(key: str, rows: list[msgspec.Raw], tensor: Tensor) -> np.ndarray:
    kind: Any = {"O": str | _Base64, "f": float, "i": int}[np.dtype(tensor.dtype).kind]
    for _ in tensor.shape:
        kind = list[kind]
    values = [msgspec.json.decode(row, type=kind) for row in rows]
    with np.errstate(over="ignore"):  # The signature refuses what is infinite.
        found = np.array(
            _plain(values) if np.dtype(tensor.dtype) == object else values, tensor.dtype
        )
    sizes = itertools.zip_longest(found.shape[1:], tensor.shape)
    if not all(size and size == (needed or size) for size, needed in sizes):
        raise ValueError(f"Each row of {key} must have the shape {[x or -1 for x in tensor.shape]}")
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_plain, value)]
    if isinstance(value, _Base64):
        text = "".join(value.b64.split()).rstrip("=")
        try:
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        except ValueError as error:
            raise DynfewError("Unable to base64 decode: give no `data:` prefix") from error
    return value.encode()
