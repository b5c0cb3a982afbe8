"""TF Serving's JSON: requests and replies in row and in column format, and metadata."""

import base64
import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from werkzeug.exceptions import RequestEntityTooLarge

from dynfew.base.storage import Arrays, Json
from dynfew.errors import DynfewError
from dynfew.model.rows import by_row

MOST_ROWS = 256
_NAMED = re.compile(rb'\{(?!\s*"b64")')  # An object, other than that of encoded bytes.
_TYPES = {"O": "DT_STRING", "b": "DT_BOOL", "f": "DT_FLOAT"}


class _Base64(msgspec.Struct, forbid_unknown_fields=True):
    b64: str


Bytes = str | _Base64
# For each signature, the type of one row of each of its inputs.
Signatures = Mapping[str, Mapping[str, Any]]


class Request(NamedTuple):
    signature: str
    inputs: dict[str, list[Any]]
    is_by_row: bool = True


class _Body(msgspec.Struct):
    """`Raw` parts stay text until their types are known."""

    signature_name: str | None = None
    instances: msgspec.Raw = msgspec.Raw()
    inputs: msgspec.Raw = msgspec.Raw()


# A list of which only the first rows are read, so that millions of them take no memory.
_FirstRows = msgspec.defstruct(
    "FirstRows", [(f"row{n}", msgspec.Raw, None) for n in range(MOST_ROWS + 1)], array_like=True
)


def read_request(data: bytes, signatures: Signatures) -> Request:
    try:
        body = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=_Body)
    except (ValueError, RecursionError) as error:
        raise DynfewError(f"JSON Parse error, and it is no photo either: {error}") from error
    if (name := body.signature_name or "serving_default") not in signatures:
        raise DynfewError(f'Serving signature name: "{name}" not found in signature def')
    if bool(body.instances) == bool(body.inputs):
        raise DynfewError("Missing 'inputs' or 'instances' key, or both are given")
    types = signatures[name]
    try:
        if body.inputs:
            columns = {key: _rows(x) for key, x in _named(body.inputs, types, False).items()}
        elif rows := [_named(row, types, True) for row in _rows(body.instances)]:
            columns = {key: [row[key] for row in rows] for key in types}
        else:
            raise DynfewError("No values in 'instances' array")
        inputs = {
            key: [_plain(msgspec.json.decode(x, type=types[key])) for x in column]
            for key, column in columns.items()
        }
    except ValueError as error:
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


def signature(name: str, inputs: Mapping[str, Any], outputs: Arrays) -> Json:
    """Its description, from its `outputs` for some request."""

    def tensor(key: str, kind: str, inner: tuple[int, ...] = ()) -> Json:
        dimensions = [{"size": str(size), "name": ""} for size in (-1, *inner)]
        shape = {"dim": dimensions, "unknown_rank": False}
        return {"dtype": _TYPES[kind], "tensor_shape": shape, "name": f"{name}_{key}:0"}

    described = {
        k: tensor(k, x.dtype.kind, x.shape[1:]) for k, x in outputs.items() if k != "error"
    }
    return {
        "inputs": {key: tensor(key, "O") for key in inputs},
        "outputs": described,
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


def _plain(value: Any) -> Any:
    if isinstance(value, _Base64):
        text = "".join(value.b64.split()).rstrip("=")
        try:
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        except ValueError as error:
            raise DynfewError("Unable to base64 decode: give no `data:` prefix") from error
    return value.encode() if isinstance(value, str) else value
