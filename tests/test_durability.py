"""Kills, full disks and concurrent runs."""

import ast
import contextlib
import functools
import os
import shutil
import signal
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from dynfew import DynfewError, Gallery
from dynfew.backbones.cache import FeatureCache
from dynfew.backbones.embedder import Embedder
from dynfew.backbones.weights.registry import load_backbone
from dynfew.base import disk, storage
from dynfew.errors import muted_stderr
from dynfew.features import Features
from dynfew.gallery.store import tables as store
from dynfew.labelling.review.server import serving
from dynfew.model import rows
from dynfew.model.classes.learner import ClassLearner
from dynfew.model.inspection.learner import InspectionLearner
from tests.conftest import CLASSES
from tests.helpers import command_line, picture, run_python, write_classes

KILLED_IN_THE_TRANSACTION = """
import os, sys
from pathlib import Path
from dynfew.gallery.store.tables import transaction
with transaction(Path(sys.argv[1]), write=True, create=True) as store:
    store.run("UPDATE classes SET label = 'lost'")
    store.put_archive("fit", bytes(9_000_000))  # More than SQLite's cache, so it reaches the file.
    os.kill(os.getpid(), 9)
"""


def test_a_kill_while_writing_leaves_the_old_state(gallery):
    before, size = gallery.predict(picture(0, 90)), gallery.path.stat().st_size
    assert run_python(KILLED_IN_THE_TRANSACTION, gallery.path).returncode == -signal.SIGKILL
    assert gallery.path.stat().st_size > size
    assert gallery.classes() == CLASSES
    assert Gallery(gallery.path).predict(picture(0, 90)) == before


def test_a_kill_during_the_first_enrolment_leaves_no_gallery(tmp_path, photos, model):
    gallery = Gallery(tmp_path / "new.gallery")
    assert run_python(KILLED_IN_THE_TRANSACTION, gallery.path).returncode == -signal.SIGKILL
    with pytest.raises(DynfewError, match="no gallery"):
        gallery.classes()
    gallery.enroll(photos, model=model)
    assert gallery.classes() == CLASSES


def test_a_full_disk_leaves_the_old_state(gallery, monkeypatch):
    before, connect = gallery.path.read_bytes(), sqlite3.connect

    def without_room(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # The file cannot grow.
        return connection

    monkeypatch.setattr(sqlite3, "connect", without_room)
    with pytest.raises(DynfewError, match="full"):
        gallery.enroll([picture(9, variant) for variant in range(60)], "new")
    assert gallery.path.read_bytes() == before


@pytest.mark.parametrize("slow_part", ["embedding", "fitting"])
def test_an_enrolment_holds_no_lock_while_it_computes(
    tmp_path, photos, model, monkeypatch, slow_part
):
    """In an inspection, which also embeds tiles and moved copies when it fits."""
    gallery, visits = Gallery(tmp_path / "g"), []
    gallery.enroll(photos / "d", model=model, inspection=True)
    parts = {"embedding": (Embedder, "of_pixels"), "fitting": (InspectionLearner, "classifier")}
    owner, name = parts[slow_part]
    original = getattr(owner, name)

    def visited(*arguments):
        with contextlib.closing(sqlite3.connect(gallery.path, timeout=0)) as other:
            visits.append(other.execute("BEGIN EXCLUSIVE"))
        return original(*arguments)

    monkeypatch.setattr(owner, name, visited)
    gallery.enroll([picture(3, 700 + len(slow_part))], "d")
    assert len(visits) == {"embedding": 3, "fitting": 1}[slow_part]


def test_an_interrupted_fit_keeps_the_examples_and_the_next_answer_fits(gallery, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ClassLearner, "classifier", lambda *_: 1 / 0)
        gallery.enroll(picture(9, 0), "new")
    assert gallery.predict(picture(9, 0))[0].label == "new"


def test_syncs_at_once_all_land(tmp_path, backbone):
    """Each deletes the file of dropped examples, or makes it, under the others' feet."""
    roots = [write_classes(tmp_path / x, {x: 12}, first_kind=n) / x for n, x in enumerate("abcd")]
    Gallery(tmp_path / "g").enroll(roots, backbone=backbone, fit=False)

    def work(root):
        gallery = Gallery(tmp_path / "g")
        for number in range(5):
            (root / f"{number}.png").unlink()
            [dropped] = [e.id for e in gallery.examples(root.name) if not Path(e.path).exists()]
            assert gallery.enroll(root, sync=True, fit=False).removed == 1
            assert gallery.remove(root.name, [dropped]) == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, roots))
    assert Gallery(tmp_path / "g").classes() == dict.fromkeys("abcd", 7)
    assert not (tmp_path / "g-dropped").exists()


def test_threads_that_mute_standard_error_at_once_leave_it_as_it_was():
    before, inside = os.fstat(2), threading.Barrier(4)

    def work(number):
        time.sleep(0.02 * number)
        with muted_stderr:
            inside.wait()
            time.sleep(0.02 * number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert os.path.samestat(os.fstat(2), before)


def test_scoring_takes_one_blas_thread_and_gives_the_rest_back(gallery, monkeypatch):
    def threads():
        return {x["num_threads"] for x in threadpool_info() if "numpy" in x["filepath"]}

    def columns(*arguments):
        together.wait(60)
        seen.append(threads())
        together.wait(60)
        return plain(*arguments)

    before, plain, seen, together = threads(), rows.columns, [], threading.Barrier(2)
    monkeypatch.setattr(rows, "columns", columns)
    with ThreadPoolExecutor(2) as pool:
        [*pool.map(gallery.predict, [picture(0, 0)] * 2)]
    assert (seen, threads()) == ([{1}, {1}], before)


def test_no_two_threads_are_in_pythons_parser_at_once(gallery, tmp_path, monkeypatch):
    parse, inside, counts = ast.parse, [], []

    def slowly(*given, **named):
        inside.append(None)
        time.sleep(0.001)
        counts.append(len(inside))
        inside.pop()
        return parse(*given, **named)

    def review():
        with serving(Gallery(tmp_path / "new.gallery"), []):
            pass

    def serve():
        stop = threading.Event()
        gallery.serve(port=0, on_ready=lambda _: stop.set(), stop=stop)

    def read():
        while not all(server.done() for server in servers):
            storage.unpack(archive)

    gallery.predict(picture(0, 90))  # TensorFlow's tracing is done with.
    archive = storage.pack({}, {})
    monkeypatch.setattr(ast, "parse", slowly)
    with ThreadPoolExecutor(4) as pool:
        servers = [pool.submit(review), pool.submit(serve)]
        for each in (*servers, pool.submit(read), pool.submit(read)):
            each.result()
    assert max(counts) == 1


def test_a_forked_child_decodes_large_photos():
    code = """
import io, os, signal, dynfew
from PIL import Image
Image.new("RGB", (4000, 4000)).save(file := io.BytesIO(), "JPEG")
dynfew.thumbnail(file.getvalue())
if not os.fork():
    signal.alarm(60)
    os._exit(not dynfew.thumbnail(file.getvalue()))
print(os.wait()[1])
"""
    assert run_python(code).stdout == "0\n"


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="files here cannot be without a name")
def test_a_kill_while_a_file_is_written_leaves_nothing(tmp_path):
    code = """
import os, pathlib, sys
from dynfew.base import disk, storage
with disk.replacing(pathlib.Path(sys.argv[1], "file")) as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), 9)
"""
    assert run_python(code, tmp_path).returncode == -signal.SIGKILL
    assert not any(tmp_path.iterdir())


def test_enrolments_at_once_all_land(tmp_path, photos, model):
    with ThreadPoolExecutor(len(CLASSES)) as pool:
        list(
            pool.map(
                lambda label: Gallery(tmp_path / "g").enroll(photos / label, model=model), CLASSES
            )
        )
    assert Gallery(tmp_path / "g").classes() == CLASSES
    assert len(Gallery(tmp_path / "g").predict(picture(0, 90))[0].top) == len(CLASSES)


def test_the_cache_embeds_an_image_once_for_each_backbone_and_precision(
    tmp_path, photos, monkeypatch
):
    monkeypatch.setenv("DYNFEW_CACHE", str(tmp_path / "cache"))
    passes, original = [], Embedder.of_pixels
    monkeypatch.setattr(
        Embedder, "of_pixels", lambda self, x: passes.append(len(x)) or original(self, x)
    )
    copy = shutil.copy(photos / "d/0.png", tmp_path / "renamed.jpg")

    def embeds(path, exact=False, **options):
        passes.clear()
        embedder = Embedder(load_backbone("conv4", width=0.1, **options), exact=exact)
        [item] = embedder([path], cached=True)
        assert np.isfinite(item.features.vector).all()
        return bool(passes)

    assert embeds(photos / "d/0.png") and not embeds(copy)
    assert embeds(copy, exact=True) and embeds(copy, seed=1) and embeds(copy, image_size=32)
    for entry in disk.cache_dir().glob("features/*/*/*"):
        entry.write_bytes(entry.read_bytes()[:-4])
    assert embeds(copy) and not embeds(copy)
    shutil.rmtree(disk.cache_dir())
    assert embeds(copy)


def test_a_cache_that_cannot_be_written_is_only_a_miss(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DYNFEW_CACHE", str(tmp_path / "file"))
    cache = FeatureCache("backbone-exact")
    cache.put(
        "abcd", Features(np.ones(3), np.ones((1, 2), np.int8), np.ones((28, 28, 3), np.uint8))
    )
    assert not cache.get("abcd")


def test_an_archive_may_exceed_the_limit_on_one_value(gallery):
    data = np.random.default_rng(0).bytes(40_000_000)
    with store.transaction(gallery.path, write=True) as opened:
        opened.connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 20_000_000)
        opened.put_archive("large", data)
        assert opened.archive("large") == data


def test_an_enrolments_fit_is_stored_for_the_next_reader(gallery, monkeypatch):
    gallery.enroll(picture(9, 0), "new")
    monkeypatch.setattr(ClassLearner, "classifier", None)
    assert Gallery(gallery.path).predict(picture(9, 0))[0].label == "new"


def test_a_locked_gallery_says_so_and_obeys_ctrl_c(gallery):
    with store.transaction(gallery.path, write=True):
        command = command_line("relabel", f"--gallery={gallery.path}", "--label=d", "--to=x")
        # A test run in the background would pass on its deafness to the signal.
        hearing = functools.partial(signal.signal, signal.SIGINT, signal.default_int_handler)
        with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=hearing) as waiting:
            assert b"another process is using" in waiting.stderr.readline()
            waiting.send_signal(signal.SIGINT)
            assert waiting.wait(30) == 130
    assert gallery.classes() == CLASSES
