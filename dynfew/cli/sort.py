"""usage: dynfew sort --gallery=FILE --output=DIR PATH...

Copies photos into a folder for each class, with `_unsure` and `_unknown` for the rest. It never
moves, changes or overwrites a file.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.cli.output import print_table


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_string("output", None, "Where the folders go.", values)
    flags.DEFINE_float(
        "min_probability", None, "Unsure below this, in place of the verdict.", flag_values=values
    )
    options.define_layout(values)


def run(values: flags.FlagValues, paths: list[str]) -> None:
    options.require_paths(paths)
    counts = dynfew.Gallery(values.gallery).sort(paths, **options.given(values))
    print_table(["folder", "photos"], counts.items())


COMMAND = Command(__doc__, define, run, required=["gallery", "output"], takes_arguments=True)

if __name__ == "__main__":
    COMMAND.main()
