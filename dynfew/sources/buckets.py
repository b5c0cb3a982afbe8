"""Photos in S3 and Google Cloud Storage. Credentials and endpoints come from the environment."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from dynfew.base.escaping import printable
from dynfew.errors import DynfewError, needing_extra
from dynfew.images.reading import MAX_FILE_BYTES, SUFFIXES, UnreadableImageError
from dynfew.sources.walking import is_hidden


def is_remote(name: object) -> bool:
    return isinstance(name, str) and name.startswith(("s3://", "gs://"))


def images_under(address: str) -> Iterator[tuple[str, str]]:
    """Addresses and ETags, as the listing arrives. The address of one image gives itself."""
    bucket, prefix = _parts(address)
    if PurePosixPath(prefix).suffix.lower() in SUFFIXES:
        yield address, ""
        return
    store = _store(bucket)
    try:
        for entry in (entry for page in store.list(prefix or None) for entry in page):
            path = PurePosixPath(entry["path"])
            below = path.parts[len(PurePosixPath(prefix).parts) :]
            if path.suffix.lower() in SUFFIXES and not any(is_hidden(Path(x)) for x in below):
                yield f"{bucket}/{path}", entry["e_tag"] or ""
    except Exception as error:  # The client has many kinds.
        raise DynfewError(f"cannot list {address}: {_cause(error)}") from error


def etag(address: str) -> str:
    """Empty if there is none to be had. `fetched` then says why."""
    bucket, key = _parts(address)
    with contextlib.suppress(Exception):
        return _store(bucket).head(key)["e_tag"] or ""
    return ""


def fetched(address: str) -> bytes:
    """A missing object is its own row's error. Other failures would repeat, and stop the job."""
    bucket, key = _parts(address)
    store = _store(bucket)
    if {"", ".", ".."} & {*key.split("/")} or printable(key) != key:
        raise UnreadableImageError("a key with an empty part, `.`, `..` or a control character")
    try:
        found = store.get(key)
        if found.meta["size"] <= MAX_FILE_BYTES:
            return bytes(found.bytes())
    except FileNotFoundError as error:
        raise UnreadableImageError("No such object") from error
    except Exception as error:
        raise DynfewError(f"cannot fetch {address}: {_cause(error)}") from error
    raise UnreadableImageError(f"above the limit of {MAX_FILE_BYTES // 10**6} MB a file")


def _parts(address: str) -> tuple[str, str]:
    scheme, _, bucket, key = f"{address}/".split("/", 3)
    return f"{scheme}//{bucket}", key.rstrip("/")


@functools.cache
def _store(bucket: str) -> Any:
    with needing_extra("buckets", "a bucket"):
        from obstore.store import from_url

    endpoints = (os.environ.get(f"AWS_ENDPOINT{x}", "") for x in ("", "_URL", "_URL_S3"))
    if any(each.startswith("http://") for each in endpoints):
        # As `client_options`, this would replace all of the environment's, such as a proxy.
        os.environ.setdefault("AWS_ALLOW_HTTP", "true")
    try:
        return from_url(bucket)
    except Exception as error:
        raise DynfewError(f"cannot open {bucket}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
