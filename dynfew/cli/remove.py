"""usage: dynfew remove --gallery=FILE (--label=NAME | --strangers | --unlabelled) [EXAMPLE_ID...]

Deletes a class, or only the examples with these ids, which `dynfew list --label=NAME` and
`dynfew list --dropped` show. This is final: they also leave the history and the feature cache.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command


def define(values: flags.FlagValues) -> None:
    options.define_gallery(values)
    flags.DEFINE_string("label", None, "The class.", values)
    flags.DEFINE_bool("unlabelled", False, "Delete the unlabelled pile instead.", values)
    flags.DEFINE_bool("strangers", False, "Delete counter-examples instead.", values)


def run(values: flags.FlagValues, ids: list[str]) -> None:
    count = dynfew.Gallery(values.gallery).remove(ids=options.ids_of(ids), **options.given(values))
    print(f"{count} removed")


COMMAND = Command(__doc__, define, run, required=["gallery"], takes_arguments=True)

if __name__ == "__main__":
    COMMAND.main()
