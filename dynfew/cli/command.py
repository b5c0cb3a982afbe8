"""What all commands share: flag parsing, help, messages and the exit status."""

import collections
import dataclasses
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from absl import app, flags
from tqdm import tqdm

from dynfew.base.escaping import printable
from dynfew.errors import DynfewError, log

_PATH_FLAGS = {
    *("backbone", "data", "data_dir", "gallery", "image_root", "model", "output", "report"),
    *("against", "keep", "defects", "strangers", "unlabelled", "workdir"),
}


class _Messages(logging.Handler):
    """Writes the library's log around any progress bar, and notes whether input was skipped."""

    failed = False

    def emit(self, record: logging.LogRecord) -> None:
        self.failed |= record.levelno >= logging.ERROR
        prefix = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        tqdm.write(prefix + "\n".join(map(printable, record.getMessage().split("\n"))), sys.stderr)


def _with_underscores(words: Sequence[str]) -> Iterator[str]:
    """`--accept-rate` is `--accept_rate`, and `--no-names` is `--nonames`."""
    for position, word in enumerate(words):
        if word == "--":
            yield from words[position:]
            return
        name, sign, value = word.removeprefix("--").partition("=")
        plain = re.sub("^no-", "no", name).replace("-", "_")
        yield f"--{plain}{sign}{value}" if word.startswith("--") else word


@dataclasses.dataclass(frozen=True)
class Command:
    """An absl binary with flags of its own. `run` gets them and the other arguments."""

    usage: str
    define: Callable[[flags.FlagValues], None]
    run: Callable[[flags.FlagValues, list[str]], None]
    required: Sequence[str] = ()
    takes_arguments: bool = False

    def main(self, arguments: Sequence[str] | None = None) -> NoReturn:
        words = sys.argv[1:] if arguments is None else arguments
        # The terminal may not spell every label, and the reader reports what Pillow warns of.
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        warnings.filterwarnings("ignore", module="PIL")
        # At its usual verbosity, absl lets TensorFlow narrate every export.
        app.run(lambda _: self.status(words), [sys.argv[0], "--verbosity=-1"])
        raise AssertionError("app.run always exits")

    def parse(self, words: Sequence[str]) -> tuple[flags.FlagValues, list[str]]:
        values = flags.FlagValues()
        self.define(values)
        words = [*_with_underscores(words)]
        _, *arguments = values(["dynfew", *words])
        # absl keeps the last of a repeated flag, where users may expect the values to add up.
        names = (
            x.lstrip("-").partition("=")[0] for x in words if x[:1] == "-" and x not in arguments
        )
        given = collections.Counter(x if x in values else x.removeprefix("no") for x in names)
        for name in (x for x in values if given[x] > 1):
            raise DynfewError(f"--{name} takes one value, and is given {given[name]} times")
        if missing := [f"--{name}" for name in self.required if not values[name].value]:
            raise DynfewError(f"give {' and '.join(missing)} (see --help)")
        for name in _PATH_FLAGS & set(values):  # A shell leaves the ~ of --flag=~/x as it is.
            if isinstance(path := values[name].value, str):
                values[name].value = os.path.expanduser(path)
        if arguments and not self.takes_arguments:
            raise DynfewError(f"unexpected argument {arguments[0]!r} (see --help)")
        return values, arguments

    def status(self, words: Sequence[str]) -> int:
        """Runs the command. A user's mistake is one message, never a traceback."""
        messages = _Messages()
        log.addHandler(messages)
        log.setLevel(logging.INFO)
        log.propagate = False
        try:
            if {"--help", "-h", "--helpfull"} & set(words):
                print(self._help())
            else:
                self.run(*self.parse(words))
            sys.stdout.flush()
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except (DynfewError, flags.Error, OSError) as error:
            log.error(error)
        except KeyboardInterrupt:
            log.error("interrupted")
            return 130
        finally:
            log.removeHandler(messages)
            log.propagate = True
        return int(messages.failed)

    def _help(self) -> str:
        values = flags.FlagValues()
        self.define(values)
        flags.DEFINE_string("flagfile", None, "Read more flags from this file.", values)
        lines = [self.usage.strip(), ""]
        for name in values:
            flag = values[name]
            default = "" if flag.default is None else f" (default: {flag.default_unparsed})"
            lines.append(f"  --{'[no]' if flag.boolean else ''}{name}{default}")
            lines.append(flags.text_wrap(flag.help, 100, " " * 6))
        return "\n".join(lines)
