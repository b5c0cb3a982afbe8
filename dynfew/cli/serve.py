"""usage: dynfew serve --gallery=FILE [--host=127.0.0.1] [--port=8501] [--keep=DIR]

Answers TF Serving's REST API for a gallery, as the model `dynfew`, and follows its changes. It
prints its address when it is ready. Another host than loopback needs a token.
"""

from typing import Any

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_string("host", "127.0.0.1", "The address to listen on.", values)
    flags.DEFINE_integer("port", 8501, "0 takes a free one.", 0, 65535, values)
    about = "What clients must send. Prefer $DYNFEW_TOKEN, which other users cannot see."
    flags.DEFINE_string("token", None, about, values)
    flags.DEFINE_string("keep", None, "A folder for unsure photos, and some at random.", values)
    flags.DEFINE_float("keep_share", 0.02, "Of all photos, kept at random.", 0, 1, values)
    flags.DEFINE_float("keep_megabytes", 2000, "The most that folder holds.", 0, None, values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    names = "host", "port", "token", "keep", "keep_share", "keep_megabytes"
    settings: dict[str, Any] = {name: values[name].value for name in names}
    dynfew.Gallery(values.gallery).serve(**settings, on_ready=lambda x: print(x, flush=True))


COMMAND = Command(__doc__, define, run, required=["gallery"])

if __name__ == "__main__":
    COMMAND.main()
