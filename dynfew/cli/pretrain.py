"""usage: dynfew pretrain (--data=PATH | --dataset=NAME) --backbone=NAME --workdir=DIR

Trains a backbone by plain classification. DIR then serves as --backbone. The same command resumes.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.settings import PretrainSettings


def define(values: flags.FlagValues) -> None:
    options.define_run(values, PretrainSettings)


def run(values: flags.FlagValues, _: list[str]) -> None:
    settings = options.settings_of(values, PretrainSettings)
    print(
        dynfew.pretrain(
            options.data_of(values), values.workdir, **settings, **options.layout_of(values)
        )
    )


COMMAND = Command(__doc__, define, run, required=["workdir"])

if __name__ == "__main__":
    COMMAND.main()
