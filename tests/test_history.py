"""Relabelling, history, undo, and what a gallery must not keep."""

import collections
import contextlib
import datetime
import itertools
import json
import pickle
import shutil
import tempfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import stateful
from hypothesis import strategies as st

from dynfew import DynfewError, Gallery
from dynfew.base.disk import cache_dir
from dynfew.gallery.store import changes
from dynfew.gallery.store.tables import transaction
from dynfew.images import reading
from tests.conftest import CLASSES
from tests.helpers import encode, picture, write_classes
from tests.test_gallery import shares

LABELS = st.sampled_from("abc")
FLAGS = st.none() | st.booleans()
PHOTOS = st.integers(0, 7)


class Timeline:
    """A plain model of a gallery: its states as {photo: label}, and the index of the present one.

    A picture that is enrolled again is a new example, so a photo is (picture, serial number).
    """

    def __init__(self):
        self.states, self.at = [{}], 0

    @property
    def now(self):
        return self.states[self.at]

    def push(self, state):
        if state != self.now:
            self.states[self.at + 1 :] = [state]
            self.at += 1

    def waiting(self):
        """The photos that `undo` or `redo` would bring back, each with the label it would have."""
        away = [*self.states[: self.at], *self.states[: self.at : -1]]
        return {photo: x for state in away for photo, x in state.items() if photo not in self.now}

    def erase(self, photos, label=None):
        """As if the photos had never been enrolled, and no other had been in the class `label`."""
        states = [{p: x for p, x in state.items() if p not in photos} for state in self.states]
        for steps, way in ((range(self.at - 1, -1, -1), 1), (range(self.at + 1, len(states)), -1)):
            for index in steps:
                nearer = states[index + way]
                states[index] = {
                    p: nearer[p] if x == label else x for p, x in states[index].items()
                }
        changed = [n for n, state in enumerate(states) if not n or state != states[n - 1]]
        self.states, self.at = [states[n] for n in changed], sum(n <= self.at for n in changed) - 1


def test_a_gallery_follows_a_plain_model_of_itself(backbone, tmp_path):
    """A photo is a file in the folder of its class."""
    keeper = Gallery(tmp_path / "keeper")
    keeper.enroll(picture(0, 0), "a", backbone=backbone, fit=False)
    keeper.remove("a")

    class Machine(stateful.RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.root = Path(tempfile.mkdtemp(dir=tmp_path), "photos")
            self.path = shutil.copy(keeper.path, self.root.with_name("g"))
            self.model, self.serials, self.just_removed = Timeline(), itertools.count(), False
            self.reopen()

        def examples(self):
            """As another reader sees them."""
            reader = Gallery(self.path)
            found = (e for label in reader.classes() for e in reader.examples(label))
            return {int(Path(each.path).stem): each for each in found}

        def draw(self, data):
            return data.draw(st.sampled_from(sorted(self.model.now.items())))

        def push(self, state):
            self.just_removed &= state == self.model.now
            self.model.push(state)

        def erase(self, photos, label=None):
            """A picture goes under every serial number that it waits under."""
            pictures = {number for number, _ in photos}
            self.model.erase(
                {*photos, *(p for p in self.model.waiting() if p[0] in pictures)}, label
            )
            self.just_removed = True

        @stateful.rule(files=st.dictionaries(PHOTOS, LABELS, min_size=1), sync=st.booleans())
        def enrol(self, files, sync):
            shutil.rmtree(self.root, ignore_errors=True)
            for number, label in files.items():
                (self.root / label).mkdir(parents=True, exist_ok=True)
                picture(number, 0).save(self.root / label / f"{number}.png")
            # The plain model has no class ids, so it cannot follow a sync that renames a class.
            now, plan = self.model.now, self.gallery.enroll(self.root, sync=True, dry_run=True)
            sync &= not plan.relabelled or {*files.values()} <= {*now.values()}
            self.gallery.enroll(self.root, sync=sync, force=True, fit=False)
            serials = dict(now.keys())
            given = {(n, serials.get(n, next(self.serials))): x for n, x in files.items()}
            self.push(given if sync else given | now)

        @stateful.precondition(lambda self: self.model.now)
        @stateful.rule(data=st.data(), to=LABELS, whole=st.booleans())
        def relabel(self, data, to, whole):
            photo, label = self.draw(data)
            moved = [p for p, old in self.model.now.items() if old == label] if whole else [photo]
            is_merge = whole and to in self.model.now.values()
            ids = [self.examples()[number].id for number, _ in moved]
            self.gallery.relabel(label, to, None if is_merge else ids)
            self.push(self.model.now | dict.fromkeys(moved, to))

        @stateful.precondition(lambda self: self.model.now)
        @stateful.rule(data=st.data())
        def remove_an_example(self, data):
            photo, label = self.draw(data)
            assert self.gallery.remove(label, [self.examples()[photo[0]].id]) == 1
            self.erase([photo])

        @stateful.precondition(lambda self: self.model.now)
        @stateful.rule(data=st.data())
        def remove_a_class(self, data):
            _, label = self.draw(data)
            assert self.gallery.remove(label) == [*self.model.now.values()].count(label)
            everything = self.model.waiting() | self.model.now
            self.erase([photo for photo, x in everything.items() if x == label], label)

        @stateful.rule()
        def undo(self):
            if not self.model.at:
                with pytest.raises(DynfewError, match="nothing to undo"):
                    self.gallery.undo(force=True)
                return
            if self.just_removed:
                with pytest.raises(DynfewError, match="`remove`, which is final"):
                    self.gallery.undo()
                self.agrees()
            assert self.gallery.undo(force=True, dry_run=True) == self.gallery.undo(force=True)
            self.model.at, self.just_removed = self.model.at - 1, False

        @stateful.rule()
        def redo(self):
            if self.model.at == len(self.model.states) - 1:
                with pytest.raises(DynfewError, match="nothing to redo"):
                    self.gallery.redo()
                return
            assert self.gallery.redo(dry_run=True) == self.gallery.redo()
            self.model.at, self.just_removed = self.model.at + 1, False

        @stateful.precondition(lambda self: self.model.now)
        @stateful.rule(data=st.data())
        def read_during_a_write(self, data):
            example = self.examples()[self.draw(data)[0][0]]
            with transaction(self.path, write=True, discard=True) as store:
                with changes.recording(store, "sync") as change:
                    change.drop(example.id)
                self.agrees()

        @stateful.rule()
        def reopen(self):
            self.gallery = Gallery(self.path)
            self.gallery._model = keeper._model

        @stateful.invariant()
        def agrees(self):
            found, now = self.examples(), self.model.now
            assert {n: each.label for n, each in found.items()} == {
                n: x for (n, _), x in now.items()
            }
            assert self.gallery.classes() == collections.Counter(now.values())
            assert sum(change.undoable for change in self.gallery.history()) == self.model.at
            for number, example in found.items():
                assert self.gallery.picture(example.id) == encode(picture(number, 0))

    settings = hypothesis.settings(max_examples=40, stateful_step_count=25)
    stateful.run_state_machine_as_test(Machine, settings=settings)


def test_the_kind_changes_only_by_a_flag_or_by_taking_one_back(backbone, tmp_path):
    class Machine(stateful.RuleBasedStateMachine):
        @stateful.initialize(label=st.sampled_from(["good", "a"]), flag=FLAGS)
        def begin(self, label, flag):
            self.gallery = Gallery(Path(tempfile.mkdtemp(dir=tmp_path), "g"))
            self.gallery.enroll(picture(9, 0), label, backbone=backbone, inspection=flag, fit=False)
            self.inspects = label == "good" if flag is None else flag
            self.around = {1: (False, self.inspects)}  # by change: before it and after it
            self.serials = itertools.count()

        def attempt(self, action, inspects=None):
            known = {change.id for change in self.gallery.history()}
            with contextlib.suppress(DynfewError):
                action()
                after = self.inspects if inspects is None else inspects
                for change in {change.id for change in self.gallery.history()} - known:
                    self.around[change] = self.inspects, after
                self.inspects = after

        @stateful.rule(label=LABELS, flag=FLAGS, force=st.booleans())
        def enrol(self, label, flag, force):
            photo, had = picture(0, next(self.serials)), self.gallery.classes()
            was_inspection, options = self.inspects, {"force": force, "fit": False}
            self.attempt(
                lambda: self.gallery.enroll(photo, label, inspection=flag, **options), flag
            )
            converts = flag and not was_inspection and had and not force
            lacks_a_flag = flag is None and was_inspection and label not in had
            assert not (converts or lacks_a_flag) or self.gallery.classes() == had

        @stateful.rule()
        def add_a_defect(self):
            photo = picture(1, next(self.serials))
            self.attempt(lambda: self.gallery.enroll(defects=photo, fit=False))

        @stateful.rule(label=LABELS, to=st.none() | LABELS)
        def remove_or_relabel(self, label, to):
            gallery = self.gallery
            self.attempt(lambda: gallery.relabel(label, to) if to else gallery.remove(label))

        @stateful.rule(forward=st.booleans())
        def travel(self, forward):
            with contextlib.suppress(DynfewError):
                change = self.gallery.redo() if forward else self.gallery.undo(force=True)
                self.inspects = self.around[change.id][forward]

        @stateful.invariant()
        def has_its_kind(self):
            assert (self.gallery.summary().kind == "inspection") == self.inspects
            assert self.inspects or not self.gallery.defects()

    settings = hypothesis.settings(max_examples=15, stateful_step_count=15)
    stateful.run_state_machine_as_test(Machine, settings=settings)


def test_what_waits_is_as_private_as_the_gallery(gallery, secret, tmp_path):
    gallery.path.chmod(0o600)
    gallery.undo()
    (table := gallery.export(tmp_path / "t.csv", format="csv")).chmod(0o600)
    gallery.export(table, format="csv")
    copy = gallery.export(tmp_path / "copy", format="gallery")
    for file in (tmp_path / "my.gallery-dropped", table, copy):
        assert file.stat().st_mode & 0o777 == 0o600


def test_list_and_history_show_the_state_that_answers_name(gallery, cli):
    states = [gallery._predictor().state]
    gallery.relabel("d", "x")
    states.append(pickle.loads(pickle.dumps(gallery))._predictor().state)
    assert [change.state for change in gallery.history()] == states and len({*states}) == 2
    assert f"state: {states[1]}" in cli("list", f"--gallery={gallery.path}").out
    assert states[0] in cli("history", f"--gallery={gallery.path}").out


def test_undo_and_redo_restore_the_answers(gallery):
    before = shares(gallery)
    gallery.relabel("d", "e")
    gallery.enroll(accept_rate=0.5)
    gallery.enroll([picture(9, 0)], "new", unlabelled=[picture(3, 70)])
    after = shares(gallery)
    assert [gallery.undo().description for _ in range(3)] == [
        "added 2 to 'new', the pile",
        "accept rate from 0.95 to 0.5",
        "moved 6 from 'd' to 'e'",
    ]
    np.testing.assert_array_equal(shares(gallery), before)
    for _ in range(3):
        gallery.redo()
    np.testing.assert_array_equal(shares(gallery), after)


@pytest.fixture
def secret(gallery, tmp_path):
    """A class of one photo, enrolled from a folder, and the bytes that would give it away."""
    for label, kind in (("secret", 40), ("d", 3)):
        (tmp_path / "root" / label).mkdir(parents=True)
        picture(kind, 50).save(tmp_path / "root" / label / "0.png")
    gallery.enroll(tmp_path / "root")
    digest = reading.digest(encode(picture(40, 50)))
    return gallery.picture(gallery.examples("secret")[0].id)[100:160], digest


def drop_secret(gallery):
    shutil.rmtree(gallery.path.with_name("root") / "secret")
    assert gallery.enroll(gallery.path.with_name("root"), sync=True, force=True).removed == 1


def holders(gallery, *texts):
    files = gallery.path.parent.glob(f"{gallery.path.name}*")
    return {file.name for file in files for text in texts if text in file.read_bytes()}


@pytest.mark.parametrize("dropped_first", [True, False])
def test_remove_leaves_no_trace(gallery, secret, dropped_first):
    piece, digest = secret
    assert holders(gallery, piece) and any(cache_dir().glob(f"features/*/*/{digest[2:]}"))
    if dropped_first:
        drop_secret(gallery)
    assert gallery.remove("secret") == 1
    assert not holders(gallery, piece, b"secret", digest.encode())
    assert not any(cache_dir().glob(f"features/*/*/{digest[2:]}"))
    assert gallery.undo(force=True).description == "added 1 to 'd'"
    assert gallery.classes() == CLASSES


def test_a_dropped_photo_waits_outside_the_gallery_for_30_days(gallery, secret, monkeypatch):
    drop_secret(gallery)
    assert holders(gallery, secret[0]) == {"my.gallery-dropped"}
    later = datetime.datetime.now(datetime.UTC) + datetime.timedelta(31)
    monkeypatch.setattr(changes, "now", later.isoformat)
    gallery.relabel("d", "x")
    assert not holders(gallery, secret[0], b"secret")
    assert not gallery.path.with_name("my.gallery-dropped").exists()


def test_remove_reaches_what_was_dropped_before_a_renaming(gallery, secret):
    gallery.enroll(picture(40, 51), "secret", fit=False)
    drop_secret(gallery)
    gallery.relabel("secret", "renamed")
    gallery.remove("renamed")
    assert not holders(gallery, secret[0], b"secret", b"renamed")


def test_a_dropped_example_is_listed_and_removed_by_its_id(gallery, secret, cli):
    drop_secret(gallery)
    listed = cli("list", f"--gallery={gallery.path}", "--dropped", "--format=json")
    [example] = json.loads(listed.out)["examples"]
    assert (example["label"], Path(example["path"]).name) == ("secret", "0.png")
    assert gallery.remove("secret", [example["id"]]) == 1
    assert not holders(gallery, secret[0], b"secret", secret[1].encode())


def test_no_byte_of_a_class_stays_among_thousands_of_examples(gallery):
    """SQLite leaves stale copies of rows behind when it splits pages."""
    rng, digests = np.random.default_rng(0), collections.defaultdict(list)
    with (
        transaction(gallery.path, write=True) as store,
        changes.recording(store, "enroll") as change,
    ):
        for number in rng.integers(20, size=3000):
            digests[label := f"secret-{number:02}"].append(rng.bytes(16).hex())
            example = change.add(digests[label][-1], label)
            store.relocate(example, f"/photos/{label}/{'x' * rng.integers(99)}", None, None)
    for label, gone in digests.items():
        gallery.remove(label)
        assert not holders(gallery, label.encode(), *map(str.encode, gone))


def test_undo_stops_at_a_removal_and_redo_takes_back_a_step_past_it(gallery, cli):
    gallery.remove("d")
    word, left = f"--gallery={gallery.path}", gallery.classes()
    for _ in range(2):  # After the redo, the removal stands guard again.
        refused = cli("undo", word)
        assert refused.status == 1 and "final" in refused.err and "--force" in refused.err
        assert gallery.classes() == left
        assert cli("undo", word, "--force").status == 0 and gallery.classes() == {}
        assert cli("redo", word).out.startswith("redid the enroll") and gallery.classes() == left
    assert [path.name for path in gallery.path.parent.iterdir()] == ["my.gallery"]


def test_an_undone_enrolment_waits_outside_even_after_other_changes(gallery, secret, backbone):
    gallery.undo()
    assert holders(gallery, secret[0]) == {"my.gallery-dropped"}
    gallery.relabel("d", "x")
    gallery.enroll(backbone=backbone)
    with pytest.raises(DynfewError, match=r"nothing to redo.*added 2 to.*--force"):
        gallery.redo()
    gallery.redo(force=True)
    assert (gallery.classes()["secret"], gallery.classes()["x"]) == (1, 7)
    [answer] = gallery.predict(picture(40, 50))
    assert (answer.label, answer.nearest[0].similarity) == ("secret", pytest.approx(1, abs=1e-3))


def test_history_stays_reachable_without_the_file_of_dropped_examples(gallery, secret, caplog):
    drop_secret(gallery)
    copy = Gallery(shutil.copy(gallery.path, gallery.path.with_name("copy")))
    assert copy.undo().description == "dropped 1 from 'secret'"
    assert "1 example(s) could not come back" in caplog.text and "copy-dropped" in caplog.text
    copy.undo()
    assert copy.classes() == CLASSES
    copy.redo(force=True)
    assert copy.classes() == CLASSES | {"d": 7}


def test_a_renamed_class_keeps_its_id_and_the_history_its_old_name(gallery):
    def ids():
        with transaction(gallery.path) as store:
            return dict(store.run("SELECT label, id FROM classes"))

    before = ids()
    gallery.enroll(picture(3, 60), "d", fit=False)
    assert gallery.relabel("d", "x") == 7 and ids()["x"] == before["d"]
    assert gallery.history()[-2].description == "added 1 to 'd'"
    gallery.undo()
    assert ids() == before
    gallery.redo()
    assert ids()["x"] == before["d"]


def test_a_pile_keeps_no_picture_when_a_labelling_is_undone(gallery, tmp_path):
    picture(40, 52).save(photo := tmp_path / "photo.png")
    gallery.enroll(unlabelled=photo, fit=False)
    gallery.enroll(photo, "new", fit=False)
    stored = gallery.picture(example := gallery.examples("new")[0].id)
    gallery.undo()
    assert holders(gallery, stored[100:160]) == {"my.gallery-dropped"}
    gallery.redo()
    assert gallery.picture(example) == stored and gallery.summary().unlabelled == 0


@pytest.fixture
def from_the_pile(gallery, tmp_path):
    """A folder of three photos, of which two have copies in the gallery's pile."""
    write_classes(tmp_path, {"pile": 2}, first_kind=41)
    gallery.enroll(unlabelled=tmp_path / "pile", fit=False)
    return write_classes(tmp_path, {"secret": 3}, first_kind=41) / "secret"


def test_an_undone_labelling_of_the_pile_is_listed_and_removed_like_any(gallery, from_the_pile):
    gallery.enroll(from_the_pile, fit=False)
    gallery.undo()
    assert [example.label for example in gallery.dropped()] == ["secret"] * 3
    assert gallery.remove("secret") == 3 and not holders(gallery, b"secret")


def test_a_forced_redo_takes_its_photos_out_of_the_pile_again(gallery, from_the_pile):
    gallery.enroll(from_the_pile, fit=False)
    gallery.undo()
    gallery.enroll(unlabelled=from_the_pile, fit=False)
    gallery.redo(force=True)
    assert (gallery.classes()["secret"], gallery.summary().unlabelled) == (3, 0)
    gallery.undo()
    assert (gallery.classes(), gallery.summary().unlabelled) == (CLASSES, 3)


def test_redo_waits_for_a_file_of_dropped_examples_that_was_left_behind(gallery, secret):
    gallery.undo()
    moved = Gallery(gallery.path.rename(gallery.path.with_name("moved")))
    with pytest.raises(DynfewError, match=r"nothing was redone.*moved-dropped"):
        moved.redo()
    moved.path.with_name("moved-dropped").write_bytes(b"SQLite format 3\0" + bytes(200))
    with pytest.raises(DynfewError, match=r"cannot use \S*moved-dropped"):
        moved.redo()
    gallery.path.with_name("my.gallery-dropped").replace(moved.path.with_name("moved-dropped"))
    assert moved.redo().description == "added 2 to 'd', 'secret'"


def test_a_class_that_borrows_a_label_leaves_its_waiting_photos_alone(gallery, secret):
    gallery.undo()
    gallery.relabel("e", "secret")
    gallery.relabel("secret", "other")
    gallery.redo(force=True)
    assert (gallery.classes()["secret"], gallery.classes()["other"]) == (1, CLASSES["e"])


def test_a_label_that_only_the_history_remembers_can_be_removed(gallery, secret):
    gallery.relabel("secret", "e")
    assert gallery.remove("secret") == 0
    assert "secret" not in " ".join(change.description for change in gallery.history())
    assert gallery.classes()["e"] == CLASSES["e"] + 1


def test_an_inspection_counts_photos_that_come_back_after_a_switch(tmp_path, model, backbone):
    gallery = Gallery(tmp_path / "g")
    for variants in (range(3), range(3, 6)):
        gallery.enroll([picture(0, n) for n in variants], "good", model=model, fit=False)
    gallery.undo()
    gallery.enroll(backbone=backbone, fit=False)
    gallery.redo(force=True)
    assert gallery.evaluate()["members"] == 6
    assert gallery.predict(picture(0, 5))[0].nearest[0].similarity == pytest.approx(1, abs=1e-3)
