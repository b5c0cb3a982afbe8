"""usage: dynfew serve (--gallery=FILE | --model=DIR | --backbone=NAME) [--unlabelled=PATH]
           [--host=127.0.0.1] [--port=8501] [--keep=DIR]

Answers TF Serving's REST API for what `export` would write, as the model `dynfew`, and follows a
gallery's changes. It prints its address when it is ready. Another host than loopback needs a token.
"""

from typing import Any

from absl import flags

import dynfew
from dynfew.cli.command import Command
from dynfew.cli.export import define_served


def define(values: flags.FlagValues) -> None:
    define_served(values)
    flags.DEFINE_string("host", "127.0.0.1", "The address to listen on.", values)
    flags.DEFINE_integer("port", 8501, "0 takes a free one.", 0, 65535, values)
    about = "What clients must send. Prefer $DYNFEW_TOKEN, which other users cannot see."
    flags.DEFINE_string("token", None, about, values)
    flags.DEFINE_string("keep", None, "A folder for unsure photos, and some at random.", values)
    flags.DEFINE_float("keep_share", 0.02, "Of all photos, kept at random.", 0, 1, values)
    flags.DEFINE_float("keep_megabytes", 2000, "The most that folder holds.", 0, None, values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    names = "gallery model backbone unlabelled shots host port token keep keep_share keep_megabytes"
    settings: dict[str, Any] = {name: values[name].value for name in names.split()}
    dynfew.serve(**settings, on_ready=lambda x: print(x, flush=True))


COMMAND = Command(__doc__, define, run)

if __name__ == "__main__":
    COMMAND.main()
