"""An export's signatures, run in the server. TensorFlow starts when the first is asked for."""

import functools
import io
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from dynfew.base.storage import Arrays
from dynfew.errors import DynfewError
from dynfew.images import reading
from dynfew.model.classifier import Classifier
from dynfew.model.domain_photos import DomainPhotos
from dynfew.model.model import Model
from dynfew.serving.http.wire import Request, Tensor, Tensors, explained


class Graphs:
    def __init__(
        self,
        model: Model,
        classifier: Classifier | None,
        photos: DomainPhotos | None,
        shots: Sequence[int],
    ) -> None:
        self._parts, self._shots, self._spec = (model, classifier, photos), shots, model.spec

    @functools.cached_property
    def signatures(self) -> Mapping[str, Callable[[], Any]]:
        from dynfew.base.runtime import tracing
        from dynfew.serving.export.signatures import Servable

        with tracing:
            return Servable(*self._parts).signatures(self._shots)

    def tensors(self, name: str) -> tuple[Tensors, Tensors]:
        """A signature's inputs and outputs."""
        function = self._function(name)
        inputs = {spec.name: spec for spec in function.structured_input_signature[0]}
        taken, given = (
            {key: Tensor(x.dtype.as_numpy_dtype, (*x.shape[1:],)) for key, x in each.items()}
            for each in (inputs, function.structured_outputs)
        )
        return taken, given

    def answer(self, request: Request) -> Arrays:
        from dynfew.base.runtime import tf

        inputs, errors = dict(request.inputs), np.full(request.rows, "", object)
        for key, files in request.images.items():
            inputs[key] = np.full_like(files, b"")
            for place, file in np.ndenumerate(files):
                try:
                    inputs[key][place] = self._decoded(file)
                except reading.UnreadableImageError as error:
                    which = f"{key} {place[1]}: " if place[1:] else ""
                    errors[place[0]] += f"; {which}{explained(str(error))}"
        try:
            found = self._function(request.signature)(*map(tf.constant, inputs.values()))
        except tf.errors.InvalidArgumentError as error:
            raise DynfewError(
                re.sub(r"(?s).*assertion failed: \[(.*?)\]\n.*", r"\1", error.message)
            ) from error
        outputs = {key: x.numpy() for key, x in found.items()}
        if "label" in outputs:
            outputs["label"] = np.array(
                [x.decode(errors="replace") for x in outputs["label"]], object
            )
        if "ok" in outputs:  # Padding need not be readable.
            outputs["error"] = np.where(outputs["ok"], "", [x[2:] for x in errors])
        return outputs

    def _function(self, name: str) -> Any:
        from dynfew.base.runtime import tracing

        with tracing:
            if name not in self.signatures:
                raise DynfewError(f'Serving signature name: "{name}" not found in signature def')
            return self.signatures[name]()

    def _decoded(self, file: bytes) -> bytes:
        """A small PNG. Pillow reads more formats than a graph does, and says why it cannot."""
        pixels = reading.pixels(reading.decode(file), self._spec.image_size, self._spec.resample)
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG", compress_level=0)
        return buffer.getvalue()
