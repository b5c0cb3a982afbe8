"""usage: dynfew train (--data=PATH | --dataset=NAME | --gallery=FILE) --workdir=DIR

Trains a few-shot network, and keeps the step that validates best. With --gallery, it adapts that
gallery's backbone to its own classes. Then give DIR as --model. The same command resumes.
"""

from absl import flags

import dynfew
from dynfew.cli import options
from dynfew.cli.command import Command
from dynfew.settings import TrainSettings


def define(values: flags.FlagValues) -> None:
    options.define_run(values, TrainSettings)
    options.define_gallery(values)


def run(values: flags.FlagValues, _: list[str]) -> None:
    settings = options.settings_of(values, TrainSettings)
    if values.gallery:
        options.refuse(values, "--gallery", "data", "dataset", "data_dir")
    data = {"gallery": values.gallery} if values.gallery else {"data": options.data_of(values)}
    print(dynfew.train(workdir=values.workdir, **data, **settings, **options.layout_of(values)))


COMMAND = Command(__doc__, define, run, required=["workdir"])

if __name__ == "__main__":
    COMMAND.main()
