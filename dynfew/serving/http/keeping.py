"""Keeps some of the photos that a server was asked about, as a pile to label."""

import datetime
import json
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dynfew.base import disk
from dynfew.base.storage import Arrays, Json
from dynfew.errors import DynfewError, log
from dynfew.images import decoding, reading
from dynfew.model.rows import by_row

_RANDOM, _UNSURE = "random", "unsure"
# Unsure photos leave a part of the limit free, so that the random ones span more time.
_SHARES_OF_LIMIT = {_RANDOM: 1.0, _UNSURE: 0.8}
_MOST_WAITING_BYTES = 128_000_000
_MEASURE_SECONDS = 60


class Keeper:
    """One thread does the work. What it cannot keep up with is dropped, so no request waits."""

    def __init__(self, folder: Path, share: float, megabytes: float) -> None:
        if not (0 <= share <= 1 and megabytes > 0):
            raise DynfewError("keep_share must be from 0 to 1, and keep_megabytes above 0")
        folder.mkdir(0o700, parents=True, exist_ok=True)  # These are other people's photos.
        (folder / "answers.jsonl").touch()  # Better to fail now than to keep nothing for a month.
        self._folder, self._share, self._limit = folder, share, megabytes * 1e6
        self._writer, self._lock, self._waiting = ThreadPoolExecutor(1), threading.Lock(), 0
        self._used, self._measured_at, self._troubles = 0, -float("inf"), set[str]()

    def offer(self, images: Sequence[bytes], answers: Arrays, state: str) -> None:
        size = sum(map(len, images))
        with self._lock:
            if self._waiting + size <= _MOST_WAITING_BYTES:
                self._waiting += size
                self._writer.submit(self._keep_all, images, answers, state)

    def close(self) -> None:
        self._writer.shutdown()

    def _keep_all(self, images: Sequence[bytes], answers: Arrays, state: str) -> None:
        for image, answer in zip(images, by_row(answers), strict=True):
            try:
                if answer.pop("ok") and not answer.pop("error"):
                    self._keep(image, answer | {"state": state})
            except OSError as error:
                self._warn(f"cannot keep photos in {self._folder}: {error.strerror}")
            with self._lock:
                self._waiting -= len(image)

    def _keep(self, image: bytes, answer: Json) -> None:
        """The digest draws the sample, whatever the verdict, so a photo has only one chance."""
        digest = reading.digest(image)
        part = _RANDOM if int(digest[:8], 16) < self._share * 16**8 else _UNSURE
        name = f"{digest}.{str(decoding.format_of(image[:16])).lower()}"
        is_wanted = part == _RANDOM or answer["verdict"] in ("unsure", "none")
        if not is_wanted or any((self._folder / x / name).exists() for x in _SHARES_OF_LIMIT):
            return
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        line = f"{json.dumps({'path': f'{part}/{name}', 'time': now, **answer})}\n"
        if self._measured() + len(image) + len(line) > self._limit * _SHARES_OF_LIMIT[part]:
            self._warn(f"{self._folder} is too full for more {part} photos: move some away")
            return
        self._folder.mkdir(0o700, parents=True, exist_ok=True)  # It may have been moved away.
        with disk.replacing(self._folder / part / name) as file:
            file.write(image)
        with (self._folder / "answers.jsonl").open("a") as answers:
            answers.write(line)
        self._used += len(image) + len(line)

    def _measured(self) -> int:
        """Measured anew now and then, since users take photos out and replicas put some in."""
        if time.monotonic() > self._measured_at + _MEASURE_SECONDS:
            used = sum(file.stat().st_size for file in self._folder.rglob("*") if file.is_file())
            self._troubles = set() if used < self._used else self._troubles
            self._used, self._measured_at = used, time.monotonic()
        return self._used

    def _warn(self, text: str) -> None:
        if text not in self._troubles:
            self._troubles.add(text)
            log.warning(text)
