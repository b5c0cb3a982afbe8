"""usage: dynfew remove --gallery=FILE --label=NAME [EXAMPLE_ID...]

Drops a class, or only the examples with these ids, which `dynfew list --label=NAME` shows.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_string("label", None, "The class.", values)


def run(values: flags.FlagValues, ids: list[str]) -> None:
    if wrong := [text for text in ids if not text.isdecimal()]:
        raise dynfew.DynfewError(f"an example's id is a number, not {wrong[0]!r}")
    removed = dynfew.Gallery(values.gallery).remove(values.label, [*map(int, ids)] or None)
    print(f"{removed} removed")


COMMAND = Command(__doc__, define, run, required=["gallery", "label"], takes_arguments=True)

if __name__ == "__main__":
    COMMAND.main()
