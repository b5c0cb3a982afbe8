"""Adds the standard metadata to a LiteRT file, from which the phone APIs take labels and sizes.

The numbers of the fields are those of `metadata_schema.fbs` in TensorFlow Lite Support.
"""

import io
import zipfile
from collections.abc import Mapping, Sequence

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

_FEATURE, _IMAGE = 1, 2  # kinds of content
_RGB = 1
_AXIS_LABELS = 2  # a kind of associated file

# A table, by the number of each field. A whole number is one byte.
Table = dict[int, "str | int | Table | list[Table]"]


def with_metadata(model: bytes, about: str, outputs: Mapping[str, Sequence[str]]) -> bytes:
    """`outputs` has each output's labels, in the order that they are to have in the file."""
    unpacked = schema.ModelT.InitFromPackedBuf(model, 0)
    [signature] = unpacked.signatureDefs
    by_name = {each.name.decode(): each for each in signature.outputs}
    signature.outputs = [by_name[name] for name in outputs]
    unpacked.subgraphs[signature.subgraphIndex].outputs = [x.tensorIndex for x in signature.outputs]
    pixels: Table = {0: "pixels", 1: about, 3: {0: _IMAGE, 1: {0: _RGB}}}
    heads: list[Table] = [
        {0: name, 3: {0: _FEATURE, 1: {}}, 6: [{0: f"{name}.txt", 2: _AXIS_LABELS}]}
        for name in outputs
    ]
    builder = flatbuffers.Builder()
    builder.Finish(
        _built(builder, {0: "dynfew", 1: about, 3: [{2: [pixels], 3: heads}], 7: "1.0.0"}), b"M001"
    )
    buffer, entry = schema.BufferT(), schema.MetadataT()
    buffer.data = builder.Output()
    entry.name = "TFLITE_METADATA"
    entry.buffer = len(unpacked.buffers)
    unpacked.buffers.append(buffer)
    unpacked.metadata = [*(unpacked.metadata or ()), entry]
    builder = flatbuffers.Builder(len(model) + (1 << 16))
    builder.Finish(unpacked.Pack(builder), b"TFL3")
    # The labels' files follow as a zip archive, which is read from the end.
    with zipfile.ZipFile(file := io.BytesIO(builder.Output()), "a") as archive:
        for name, labels in outputs.items():
            lines = (" ".join(label.splitlines()) for label in labels)
            archive.writestr(zipfile.ZipInfo(f"{name}.txt"), "\n".join(lines) + "\n")
    return file.getvalue()


def _built(builder: flatbuffers.Builder, value: str | Table | list[Table]) -> int:
    """Its offset. A flatbuffer is built from the inside out."""
    if isinstance(value, str):
        return int(builder.CreateString(value))
    if isinstance(value, list):
        offsets = [_built(builder, each) for each in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())
    inner = {field: _built(builder, x) for field, x in value.items() if not isinstance(x, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for field, each in value.items():
        if isinstance(each, int):
            builder.PrependUint8Slot(field, each, 0)
        else:
            builder.PrependUOffsetTRelativeSlot(field, inner[field], 0)
    return int(builder.EndObject())
