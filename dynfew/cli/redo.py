"""usage: dynfew redo --gallery=FILE

Makes the change again that the last `dynfew undo` took back.
"""

from absl import flags

import dynfew
from dynfew.base.escaping import printable
from dynfew.cli import options
from dynfew.cli.command import Command


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_bool("force", False, "Enrol undone photos even after a newer change.", values)
    flags.DEFINE_bool("dry_run", False, "Say what would be redone, and change nothing.", values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    change = dynfew.Gallery(values.gallery).redo(**options.given(values))
    verb = "dry run: would redo" if values.dry_run else "redid"
    print(printable(f"{verb} the {change.action} of {change.time}: {change.description}"))


COMMAND = Command(__doc__, define, run, required=["gallery"])

if __name__ == "__main__":
    COMMAND.main()
