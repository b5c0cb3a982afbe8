"""usage: dynfew history --gallery=FILE

Lists the changes to a gallery, oldest first.
"""

import dataclasses

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.cli.output import print_json, print_table


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    options.define_format(values, "json")


def run(values: flags.FlagValues, _: list[str]) -> None:
    changes = dynfew.Gallery(values.gallery).history()
    if values.format == "json":
        print_json({"changes": [dataclasses.asdict(change) for change in changes]})
    else:
        print_table(
            ["time", "action", "change"], [(c.time, c.action, c.description) for c in changes]
        )


COMMAND = Command(__doc__, define, run, required=["gallery"])

if __name__ == "__main__":
    COMMAND.main()
