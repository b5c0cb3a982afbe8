"""The examples in docs/serving.md, ready to run in a folder of photos."""

import re
from pathlib import Path

from tests.helpers import picture

PAGE = (Path(__file__).parent.parent / "docs/serving.md").read_text("utf-8")
CURL = dict(
    zip(
        ("classify", "verify", "embed", "compare"),
        re.findall(r"```sh\n(curl .*?)```", PAGE.replace('"wren"', '"café x"'), re.DOTALL),
        strict=True,
    )
)
CLIENT, GRPC, _ = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def write_photos(folder):
    """Three new views of the class "café x", and one of another."""
    for variant, name in enumerate(("photo", "first", "second"), 90):
        picture(2, variant).save(folder / f"{name}.jpg", quality=95)
    picture(4, 90).save(folder / "other.jpg", quality=95)
