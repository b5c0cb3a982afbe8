"""The local page, over HTTP and in headless Chromium. The keyboard's tests run in Firefox too."""

import collections
import contextlib
import http.client
import json
import re
import shutil
import socket
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import dynfew
from dynfew.backbones.weights import download
from dynfew.labelling.review.findings import Findings
from dynfew.labelling.review.server import serving
from dynfew.labelling.review.session import Session
from tests import browsers, test_download
from tests.browsers import press, settle, text, until
from tests.conftest import CLASSES
from tests.helpers import encode, picture, write_classes

HOSTILE = '<img src=x onerror="document.title=1">'
expect.set_options(timeout=30_000)
mirror = test_download.mirror


in_both_browsers = pytest.mark.parametrize("browser", ["chromium", "firefox"], indirect=True)


@pytest.fixture(scope="module")
def chromium():
    with browsers.chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with browsers.firefox(tmp_path_factory.mktemp("firefox")) as browser:
        yield browser


@pytest.fixture
def browser(request):
    return request.getfixturevalue(getattr(request, "param", "chromium"))


@pytest.fixture(scope="module")
def pile(tmp_path_factory):
    """Twenty photos of each class of the gallery, and of one more."""
    sizes = dict.fromkeys([*CLASSES, "new"], 20)
    return dynfew.list_images(
        write_classes(tmp_path_factory.mktemp("pile"), sizes, first_variant=100)
    )


@pytest.fixture
def opened(browser):
    with contextlib.ExitStack() as stack:
        errors = []

        def open_page(gallery, photos=(), backbone=None):
            address = stack.enter_context(serving(gallery, photos, backbone=backbone))
            page = stack.enter_context(contextlib.closing(browser.new_page()))
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(address)
            return page

        yield open_page
    assert not errors


def click(page, name):
    settle(page)
    (button := page.get_by_role("button", name=name).first).wait_for()
    settle(page)  # A button that has only just come takes no click.
    button.click()


def total(gallery):
    return sum(gallery.classes().values())


def test_only_the_printed_address_on_loopback_is_served(gallery, photos):
    with serving(gallery, dynfew.list_images(photos / "d")) as address:
        url = urlsplit(address)

        def status(path, query=url.query, body=None, **headers):
            connection = http.client.HTTPConnection(url.hostname, url.port)
            headers["Content-Type"] = "application/json"
            connection.request(
                "POST" if body else "GET", f"{path}?{query}", body and json.dumps(body), headers
            )
            return connection.getresponse().status

        merge = {"label": "d", "to": "e", "ids": None, "role": "class"}
        label = {"photos": [0], "label": "x", "role": "class", "others": []}
        assert url.hostname == "127.0.0.1"
        assert [status(path) for path in ("/", "/state", "/photo/5", "/example/1")] == [200] * 4
        assert {
            status(p, q) for p in ("/", "/photo/0", "/page/main.js") for q in ("", "token=%C3%A9")
        } == {403}
        assert status("/", Host=f"rebound.example:{url.port}") == 403
        assert status("/move", body=merge, Origin="http://other.example") == 403
        assert status("/photo/6") == status("/page/../server.py") == 404
        assert status("/label", body=label | {"photos": [str(photos / "e/0.png")]}) == 400
        assert status("/label", body=label | {"photos": [-1]}) == 400
        assert status("/label", body=label | {"photos": [6]}) == 404
        assert status("/label", body=label | {"label": "\ud800"}) == 400
    assert gallery.classes() == CLASSES


def test_a_port_that_is_taken_gets_a_message(cli, gallery):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("review", f"--gallery={gallery.path}", f"--port={taken.getsockname()[1]}")
    assert done.status == 1 and "in use" in done.err


def test_a_gallery_is_begun_by_keyboard_and_guesses_from_its_second_class(
    opened, tmp_path, pile, backbone
):
    (tmp_path / "new.gallery").touch()
    page = opened(gallery := dynfew.Gallery(tmp_path / "new.gallery"), pile, backbone)
    page.fill("#names", f"{HOSTILE}\nsecond\nSecond")
    click(page, "Begin")  # This backbone has no text tower, so none is offered.
    expect(page.locator("#search-list button")).to_have_count(2)
    expect(page.locator("#question")).to_have_text("What is this?")
    size = page.locator(".tile").count() + 1
    press(page, "Space")
    expect(page.locator("#question")).to_have_text(f"What are these {size}?")
    press(page, "1", "Enter")
    assert gallery.classes() == {HOSTILE: size} and page.locator("#confirm").count() == 0
    assert (gallery.summary().kind, gallery.summary().backbone) == ("classifier", "conv4")
    press(page, "2", "Enter")
    expect(page.locator("#guess")).to_be_visible()
    assert page.title() == "dynfew review"


def test_an_inspection_is_begun_and_its_defects_are_never_good(opened, tmp_path, backbone):
    good = dynfew.list_images(write_classes(tmp_path / "pile", {"a": 14}, first_variant=200))
    page = opened(gallery := dynfew.Gallery(tmp_path / "g"), good, backbone)
    click(page, "Inspect")
    click(page, "Begin")
    for _ in range(4):
        press(page, "1", "Enter")
    assert gallery.summary().kind == "inspection"
    click(page, "Finish")
    click(page, re.compile("^good "))
    click(page, "Tick none")
    click(page, "None is good")
    click(page, re.compile("^defective unsure"))
    press(page, "Enter")
    refused = gallery.defects()["defective"]
    page.click("#tab-ask")
    page.set_input_files(
        "#file", {"name": "a.png", "mimeType": "image/png", "buffer": encode(picture(7, 0))}
    )
    expect(page.locator("#verdict")).to_have_text("defective")
    assert page.locator("#ask .badge").count() == 0
    page.fill("#teach", "dent")
    page.keyboard.press("Enter")
    click(page, "A kind of defect")
    settle(page)
    assert (gallery.defects(), gallery.summary().kind) == (
        {"defective": refused, "dent": 1},
        "inspection",
    )


def test_the_key_undoes_only_what_this_page_did_and_the_photo_returns(opened, gallery, pile):
    page = opened(gallery, pile)
    press(page, "Control+z")
    assert gallery.classes() == CLASSES
    first = page.locator("figure img").get_attribute("src")
    press(page, "d", "Enter")
    assert total(gallery) == 36 and page.locator("figure img").get_attribute("src") != first
    for _ in range(2):
        press(page, "Control+z")
    assert gallery.classes() == CLASSES and page.locator("figure img").get_attribute("src") == first
    press(page, "Control+y")
    assert total(gallery) == 36
    gallery.relabel("d", "renamed")
    press(page, "Control+z")
    expect(page.locator("#notice")).to_contain_text("changed elsewhere")
    click(page, "Undo")
    expect(page.locator("dialog")).to_contain_text("from 'd' to 'renamed'")
    click(page, "Undo it")
    settle(page)
    assert "d" in gallery.classes() and total(gallery) == 36


@in_both_browsers
def test_a_name_is_typed_at_any_speed_for_the_photo_on_show(opened, gallery, pile):
    page = opened(gallery, pile)
    for name, delay in (("Avocado", 200), ("Spinach", 100), ("1a ü", 400), ("ruby", 0)):
        settle(page)
        shown = page.evaluate("state.current.name")
        page.keyboard.type(name[:3], delay=delay)
        page.keyboard.type(name[3:])
        press(page, "Enter")
        assert text(page, "dialog h2") == "A new class?"
        press(page, "Enter")
        assert [x.path.rpartition("/")[2] for x in gallery.examples(name)] == [shown]
    assert total(gallery) == 39 and page.evaluate("state.server.skipped") == []


@in_both_browsers
def test_enter_takes_only_the_marked_line_and_the_arrows_choose(opened, gallery, pile):
    names = "Orange-Bell-Pepper", "café/10", "Granny-Smith", "Red-Bell-Pepper", "Grapefruit"
    for old, new in zip(CLASSES, names, strict=True):
        gallery.relabel(old, new)
    settle(page := opened(gallery, pile))
    for typed, marked, first_answer in (
        ("Orange", "New class", "Make the class “Orange”"),
        ("café/1", "New class", "Make the class “café/1”"),
        ("grany", "Granny-Smith", "Use “Granny-Smith”"),
        ("red bell", "Red-Bell-Pepper", "Use “Red-Bell-Pepper”"),
        ("Grapefriut", "Grapefruit", "Use “Grapefruit”"),
    ):
        page.keyboard.type(typed)
        assert marked in text(page, ".marked")
        press(page, "Enter")
        assert text(page, "dialog :focus") == first_answer
        press(page, "Escape", "Escape")
    page.keyboard.type("Grape")
    press(page, "Enter")
    assert text(page, ".marked") is None and total(gallery) == 35
    press(page, "ArrowUp")
    assert "New class" in text(page, ".marked")
    press(page, "ArrowDown", "Enter")
    page.keyboard.type("red bell pepper.")
    page.click("h1")  # The field loses the focus, and the name still counts.
    press(page, "Enter", "ArrowDown", "ArrowDown")
    second = text(page, ".marked span")
    assert [gallery.classes()[x] for x in names[3:]] == [7, 6]
    before = gallery.classes()[second]
    press(page, "Enter")
    assert gallery.classes()[second] == before + 1 and len(gallery.classes()) == 5


@in_both_browsers
def test_a_number_is_whole_before_it_counts_and_stays_with_its_class(opened, gallery, pile):
    settle(page := opened(gallery, pile))
    page.keyboard.type("3")  # Beside the classes "2" and "10", this is a name.
    assert "New class" in text(page, ".marked")
    press(page, "Escape")
    for old in ("2", "10"):
        gallery.relabel(old, f"class {old}")
    for kind, name in enumerate("fghijklmno", 20):
        gallery.enroll(picture(kind, 0), name, fit=False)
    settle(page)
    label = page.evaluate("state.server.keys[14]")
    gallery.enroll(picture(40, 0), "a first one", fit=False)
    before = gallery.classes()
    page.keyboard.type("15", delay=400)
    press(page, "Enter")
    assert gallery.classes() == before | {label: before[label] + 1}


@in_both_browsers
def test_a_skip_passes_its_group_and_undo_takes_back_each_step_in_turn(opened, gallery, pile):
    page, groups = opened(gallery, pile), []
    press(page, "d", "Enter")
    for _ in range(2):
        groups += [page.evaluate("[state.current, ...state.current.similar].map((x) => x.index)")]
        press(page, "ArrowRight")
    assert {*page.evaluate("state.server.skipped")} == {*groups[0], *groups[1]}
    assert len({*groups[0], *groups[1]}) == len(groups[0] + groups[1]) > 2
    for group in reversed(groups):
        press(page, "Control+z")
        assert (page.evaluate("state.current.index"), total(gallery)) == (group[0], 36)
    press(page, "Control+z")
    assert total(gallery) == 35


@in_both_browsers
def test_the_budgets_arrows_keep_every_press_and_letters_leave_it(opened, gallery, pile):
    settle(page := opened(gallery, pile))
    page.evaluate("document.getElementById('budget').focus()")
    for _ in range(4):
        page.keyboard.press("ArrowDown")
    page.keyboard.type("elm")
    settle(page)
    assert (gallery.summary().max_error, page.evaluate("state.query")) == (0.03, "elm")


@in_both_browsers
def test_on_finish_a_name_is_for_the_ticked_and_the_rest_return_ticked(opened, gallery, pile):
    settle(page := opened(gallery, pile))
    page.evaluate("(showTab('finish'), showGrid(['d', 'sure']))")
    press(page, "Space", "Enter")
    assert total(gallery) == 35 and page.evaluate("state.server.undo") is None
    page.click(".pick")
    rest = page.evaluate("state.shown.slice(1).map((x) => x.index)")
    page.keyboard.type("spring")
    press(page, "Enter", "Enter")
    assert gallery.classes() == CLASSES | {"spring": 1}
    # A class of one example has no held-out evidence, so its look-alikes are no longer sure.
    page.evaluate("showGrid(['d', 'unsure'])")
    settle(page)
    assert {*rest} & {*page.evaluate("state.shown.map((x) => x.index)")}
    assert text(page, '.pick[aria-pressed="false"]') is None
    assert "not of" not in gallery.path.with_name("my.gallery-review").read_text()


def test_an_answer_of_the_page_is_no_name_for_a_class(opened, gallery, pile):
    settle(page := opened(gallery, pile))
    page.keyboard.type("none of these")
    press(page, "Enter")
    assert (gallery.classes(), gallery.summary().strangers) == (CLASSES, 1)
    click(page, "Classes")
    page.keyboard.type("cafe")
    expect(page.locator("#class-list button")).to_have_count(1)
    press(page, "Enter")
    click(page, "Rename")
    page.keyboard.type("None of these")
    press(page, "Enter")
    assert "answer of its own" in text(page, "#notice") and gallery.classes() == CLASSES


def test_a_move_takes_only_the_chosen_and_rename_merge_and_delete_have_their_own_controls(
    opened, gallery
):
    gallery.enroll(picture(3, 90), "café x")
    page = opened(gallery)
    click(page, "Move to d")
    settle(page)
    assert gallery.classes() == CLASSES | {"d": 7}
    click(page, re.compile("^d "))
    page.locator(".pick").first.click()
    settle(page)
    page.locator("#move-list button", has_text="e").last.dblclick()
    settle(page)
    assert gallery.classes() == CLASSES | {"e": 6} and page.locator("#move").count() == 0
    click(page, "Rename")
    for name in ("E", "dog"):
        page.fill("#new-name", name)
        page.keyboard.press("Enter")
    expect(page.locator("#classes h2")).to_have_text("dog")
    page.locator(".pick").first.click()
    click(page, "Delete")
    assert total(gallery) == 36
    press(page, "Enter")
    click(page, "Merge")
    settle(page)
    page.locator("#merge-list button").first.dblclick()
    press(page, "Enter")
    assert gallery.classes() == {"10": 8, "2": 1, "café x": 20, "e": 6}


def teach(page, image, *names):
    """Gives the photo to each of these in turn."""
    click(page, "Try a photo")
    page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": image})
    for name in names:
        expect(page.locator("#teach")).to_be_visible()
        settle(page)
        page.locator("#teach-list, #teach-aside").get_by_text(name, exact=True).first.click()
        settle(page)


def move_first(page, label, typed, *answers):
    for name in ("Classes", re.compile(f"^{label} ")):
        click(page, name)
    settle(page)
    page.locator(".pick").first.click()
    page.keyboard.type(typed)
    press(page, "Enter")
    for answer in answers:
        click(page, answer)
    settle(page)


def test_a_photo_moves_to_and_from_the_counter_examples(opened, gallery):
    page, image = opened(gallery), encode(picture(4, 90))
    teach(page, image, "e", "None of these")
    assert (gallery.classes(), gallery.summary().strangers) == (CLASSES, 1)
    teach(page, image, "d")
    assert (gallery.classes(), gallery.summary().strangers) == (CLASSES | {"d": 7}, 0)
    move_first(page, "d", "none of these")
    assert (gallery.classes(), gallery.summary().strangers) == (CLASSES, 1)
    move_first(page, "None of these", "e")
    assert (gallery.classes(), gallery.summary().strangers) == (CLASSES | {"e": 6}, 0)


def test_a_part_moves_between_defects_and_products_and_one_product_stays(
    opened, tmp_path, backbone
):
    gallery = dynfew.Gallery(tmp_path / "g")
    gallery.enroll([picture(0, 200 + n) for n in range(4)], "good", backbone=backbone)
    page, image = opened(gallery), encode(picture(0, 210))
    teach(page, image, "Defective", "good")
    assert (gallery.classes(), gallery.defects()) == ({"good": 5}, {})
    teach(page, image, "Defective")
    move_first(page, "good", "defective")
    assert (gallery.classes(), gallery.defects()) == ({"good": 3}, {"defective": 2})
    for name in ("Merge", re.compile("^defective defect")):
        click(page, name)
    press(page, "Enter")
    assert "no good part left" in text(page, "#notice") and gallery.classes() == {"good": 3}
    move_first(page, "good", "nut", "new product")
    move_first(page, "defective", "bolt", "new product")
    assert gallery.classes() == {"good": 2, "nut": 1, "bolt": 1}
    assert (gallery.defects(), gallery.summary().kind) == ({"defective": 1}, "inspection")


def test_a_suspect_that_is_marked_as_right_stays_so(opened, gallery):
    gallery.enroll(picture(3, 90), "café x")
    click(page := opened(gallery), "It is right")
    settle(page)
    settle(again := opened(gallery))
    expect(again.locator("#classes")).to_contain_text("No example looks like another class")


def test_a_grid_is_accepted_less_what_is_clicked_out_and_the_work_is_saved(
    opened, gallery, pile, tmp_path
):
    (tmp_path / "broken.png").touch()
    page = opened(gallery, [*pile, tmp_path / "broken.png"])
    click(page, "Bad photo")
    click(page, "None of these")
    click(page, "Finish")
    settle(page)
    counts = [page.locator(f"#total-{x}").inner_text() for x in ("labelled", "bad", "unreadable")]
    assert counts == ["1"] * 3 and gallery.summary().strangers == 1
    click(page, re.compile("^d sure"))
    expect(page.locator("#accept")).to_be_visible()
    shown, out = page.locator(".pick").count(), page.locator(".pick img").first.get_attribute("src")
    page.locator(".pick").first.click()
    press(page, "Enter")
    assert (
        gallery.classes()["d"] == 6 + shown - 1 and page.locator(f'img[src="{out}"]').count() == 0
    )
    expect(page.locator("#accept")).to_be_visible()  # The next grid opens by itself.
    for name in ("Table", "Folders"):
        click(page, name)
        click(page, "Close")
    assert (tmp_path / "my-labels.csv").read_text().count("\n") == 2 + total(gallery)
    assert len([*tmp_path.glob("my-sorted/**/*.png")]) == 35 + 119


def test_a_group_agrees_with_its_guess_and_a_photo_can_get_its_own_class(opened, gallery, pile):
    page = opened(gallery, pile)
    settle(page)
    assert page.evaluate(
        "state.server.suggestions.every((x) => x.similar.every((y) => y.label === x.label))"
    )
    # Which photo comes first depends on the last digits of the model's training.
    for _ in range(16):
        if page.locator(".pick").count() < 2:
            page.click("#skip")
            settle(page)
    tile, before = page.locator(".pick").first, page.locator(".pick").count()
    look = "(x) => [getComputedStyle(x).borderColor, getComputedStyle(x).outlineStyle]"
    plain = tile.evaluate(look)
    tile.hover()
    assert tile.evaluate(look) == plain and tile.get_attribute("aria-label").endswith(".png")
    tile.click()
    assert tile.evaluate(look)[0] != plain[0] and before > 1
    tile.click()
    assert tile.evaluate(look) == plain
    page.locator(".zoom").first.click()
    click(page, "Give it its own class")
    page.fill("#own", "e")
    page.keyboard.press("Enter")
    settle(page)
    assert gallery.classes()["e"] == 6 and total(gallery) == 36


def test_skipping_brings_more_photos_and_a_failed_backbone_is_named(
    opened, gallery, pile, tmp_path
):
    page, seen = opened(gallery, pile[::6]), []
    while settle(page) or page.locator("#skip").count():
        seen += page.evaluate("[state.current, ...state.current.similar].map((x) => x.index)")
        page.click("#skip")
    assert len(seen) == len({*seen}) > 16  # Of near copies, only one is offered.
    click(page, "Show them again")
    expect(page.locator("#skip")).to_be_visible()
    broken = opened(dynfew.Gallery(tmp_path / "other"), pile, str(tmp_path))
    expect(broken.locator("main")).to_contain_text("neither a KerasHub preset")


def test_an_answer_follows_the_gallery_and_teaches_it(opened, gallery):
    page = opened(gallery)
    click(page, "Try a photo")
    for kind in (3, 4):
        page.set_input_files(
            "#file", {"name": "a.png", "mimeType": "image/png", "buffer": encode(picture(kind, 91))}
        )
    expect(page.locator("#verdict")).to_have_text("e")
    gallery.relabel("e", "renamed")
    expect(page.locator("#verdict")).to_have_text("renamed")
    click(page, "Yes, it is")
    page.fill("#budget", "2")
    page.keyboard.press("Enter")
    settle(page)
    assert (gallery.classes()["renamed"], gallery.summary().max_error) == (6, 0.02)
    click(page, re.compile("^d "))
    settle(page)
    assert (gallery.classes()["renamed"], gallery.classes()["d"]) == (5, 7)
    assert page.evaluate("[percent(0.995), chance(1)]") == ["99%", "99%"]


def test_the_layout_a_half_typed_name_and_the_scrolling_hold(opened, gallery, pile):
    for kind in range(22):
        gallery.enroll(picture(20 + kind, 0), f"{kind}" + "x" * 200, fit=False)
    page = opened(gallery, pile)
    page.set_viewport_size({"width": 380, "height": 700})
    settle(page)
    page.fill("#search", "xx")
    page.locator("#search-list").evaluate("(x) => (x.scrollTop = 200)")
    gallery.enroll(picture(0, 7), "2", fit=False)
    expect(page.locator("#figures dd").first).to_have_text("58")
    expect(page.locator("#search")).to_have_value("xx")
    expect(page.locator("#search")).to_be_focused()
    assert page.locator("#search-list").evaluate("(x) => x.scrollTop") == 200
    assert page.locator("#search-list span").first.evaluate("(x) => x.scrollWidth <= x.clientWidth")
    for tab in ("label", "finish", "classes"):
        page.click(f"#tab-{tab}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def opened_grid(opened, gallery, pile):
    """The sure photos of `d`, with the first two clicked out. Gives their names too."""
    click(page := opened(gallery, pile), "Finish")
    click(page, re.compile("^d sure"))
    for number in range(2):
        page.locator(".pick").nth(number).click()
    return page, page.evaluate("state.shown.slice(0, 2).map((x) => x.name)")


def test_click_outs_outlive_an_undo_a_renaming_and_the_saving(opened, gallery, pile, tmp_path):
    page, names = opened_grid(opened, gallery, pile)
    click(page, re.compile("^d sure"))
    accepting = page.locator("#accept").inner_text()
    for key in ("Enter", "Control+z"):
        press(page, key)
    assert total(gallery) == 35 and page.locator("#accept").inner_text() == accepting
    press(page, "Enter")
    click(page, "Classes")
    click(page, re.compile("^d "))
    click(page, "Rename")
    page.keyboard.type("dog")
    press(page, "Enter")
    assert "dog" in gallery.classes() and page.evaluate("state.server.keys[3]") == "dog"
    click(page, "Finish")
    for name in ("Folders", "Table", "Table"):
        click(page, name)
        click(page, "Close")
    assert len([*tmp_path.glob("my-labels*.csv")]) == 2
    assert not any((tmp_path / "my-sorted/dog" / name).exists() for name in names)
    press(page, "Control+z")
    settle(again := opened(gallery, pile))
    assert page.evaluate("state.server.keys[3]") == again.evaluate("state.server.keys[3]") == "d"


def test_enter_twice_and_double_clicks_act_once(opened, gallery, pile):
    page, _ = opened_grid(opened, gallery, pile)
    page.locator(".pick").nth(2).dblclick()
    click(page, re.compile("^e sure"))
    click(page, re.compile("^d sure"))
    expect(page.locator('.pick[aria-pressed="false"]')).to_have_count(3)
    page.keyboard.type("hello")
    page.keyboard.type("\n" * 6)
    expect(page.locator("dialog h2")).to_have_text("A new class?")
    assert gallery.classes() == CLASSES


def test_a_grid_waits_for_an_undone_merge(opened, gallery, pile):
    settle(page := opened(gallery, pile))
    page.evaluate("move('d', { label: 'e' }, null)")
    click(page, "Finish")
    click(page, re.compile("^e sure"))
    press(page, "Control+z")
    assert "d" in gallery.classes() and 0 < page.locator(".pick").count() <= 20


def test_a_grid_follows_changes_from_elsewhere(opened, gallery, pile):
    page, _ = opened_grid(opened, gallery, pile)
    gallery.enroll([x for x in pile if x.parent.name == "d"][:10], "d", fit=False)
    expect(page.locator("#total-labelled")).to_have_text("10")
    assert page.locator(".pick").count() <= 10
    gallery.relabel("d", "dog")
    expect(page.locator("#piles")).to_contain_text("dog")
    assert page.evaluate("state.grid?.[0]") != "d"


def test_a_slow_double_click_accepts_one_grid(opened, gallery, pile):
    page, _ = opened_grid(opened, gallery, pile)
    settle(page)
    page.locator("#accept").hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        settle(page)
    assert len(gallery.history()) == 2 and gallery.classes()["d"] > 6


def test_a_dialog_labels_the_photos_that_it_asked_about(opened, gallery, pile):
    click(page := opened(gallery, pile), "Finish")
    click(page, re.compile("^d sure"))
    click(page, "Another class")
    asked = page.evaluate("state.shown.map((x) => x.index)")
    page.evaluate("showGrid(['e', 'sure'])")  # As when its class is renamed elsewhere.
    settle(page)
    page.fill("#group", "2")
    press(page, "Enter")
    assert page.evaluate("state.server.closed") == sorted(asked)


def test_click_outs_count_before_their_grid_is_accepted(opened, gallery, pile, tmp_path):
    page, names = opened_grid(opened, gallery, pile)
    # Another grid of the same class, which lacks those two.
    page.evaluate("set({ shown: state.shown.slice(2) })")
    for name in ("^e sure", "^d sure"):
        click(page, re.compile(name))
    expect(page.locator('.pick[aria-pressed="false"]')).to_have_count(2)
    for name in ("Folders", "Close"):
        click(page, name)
    assert not any((tmp_path / "my-sorted/d" / name).exists() for name in names)


def test_the_work_ends_beside_a_bad_photo_and_names_what_it_leaves_out(
    opened, gallery, pile, photos, tmp_path
):
    copy = shutil.copy(photos / "d/0.png", tmp_path / "copy.png")
    click(page := opened(gallery, [pile[0], copy]), "Bad photo")
    click(page, "Finish")
    expect(page.locator("#finish")).to_contain_text("Nothing is left to accept")
    click(page, "Table")
    expect(page.locator("dialog")).to_contain_text("leaves out 1 exact")


def test_the_next_grid_says_that_it_is_checking_and_is_then_current(
    opened, gallery, pile, monkeypatch
):
    page, _ = opened_grid(opened, gallery, pile)
    settle(page)
    original, release = Findings._refresh, threading.Event()
    monkeypatch.setattr(Findings, "_refresh", lambda self: release.wait(60) and original(self))
    page.keyboard.press("Enter")
    until(page, "!state.pending && state.shown")
    assert text(page, "#finish .wide .checking") and page.get_by_text("Folders").is_disabled()
    stale = "[...state.shown.slice(1), { index: state.server.suggestions[0].index + 1000 }]"
    page.evaluate(f"set({{ shown: {stale} }})")
    release.set()
    settle(page)
    shown, current = page.evaluate(
        "[state.shown, state.server.grid.photos].map((x) => x.map((y) => y.index).sort())"
    )
    assert shown == current and text(page, "#finish .checking") is None


def test_the_folders_match_the_page_and_are_no_part_of_the_pile(opened, enrolled, tmp_path):
    write_classes(tmp_path, dict.fromkeys(CLASSES, 6), first_variant=100)
    for photo in (pile := dynfew.list_images(tmp_path)):
        photo.with_suffix(".xmp").write_text(str(photo))
    (tmp_path / "d/notes.txt").touch()
    gallery = dynfew.Gallery(shutil.copy(enrolled.path, tmp_path / "my.gallery"))
    click(page := opened(gallery, pile), "Bad photo")
    for name in ("Finish", re.compile("^d sure")):
        click(page, name)
    settle(page)
    page.locator(".pick").first.click()
    press(page, "Enter")
    grids = page.evaluate("state.server.piles")
    click(page, "Folders")
    expect(page.locator("dialog")).to_contain_text(re.compile("1 photo.s. that were set.*1 other"))
    saved = [x for x in tmp_path.glob("my-sorted/**/*.png") if len(x.stem) > 2]
    assert len(saved) == 29 and all(
        x.read_bytes() == Path(x.with_suffix(".xmp").read_text()).read_bytes() for x in saved
    )
    above = {"sure": "", "unsure": "_unsure", "none": "_unknown"}
    expected = collections.Counter({Path("d"): gallery.classes()["d"] - 6})
    expected.update({Path(above[v], label): n for label, v, n in grids if v != "bad"})
    found = collections.Counter(x.parent.relative_to(tmp_path / "my-sorted") for x in saved)
    assert found == expected and "unsure" in [verdict for _, verdict, _ in grids]
    settle(again := opened(gallery, dynfew.list_images(tmp_path)))
    assert again.evaluate("state.server.photos") == 30


def test_a_deleted_example_and_its_copy_stay_out_of_the_pile(opened, gallery, pile, tmp_path):
    gallery.enroll(pile[0], "lone")
    page = opened(gallery, [*pile[:5], shutil.copy(pile[0], tmp_path / "copy.png")])
    for name in ("Classes", re.compile("^lone"), "100.png", "Delete"):
        click(page, name)
    press(page, "Enter")
    assert gallery.classes() == CLASSES and page.evaluate("state.server.counts.bad") == 2


def test_a_photo_that_has_moved_is_taught_and_a_folder_is_named(opened, gallery, tmp_path):
    picture(4, 91).save(file := tmp_path / "a.png")
    click(page := opened(gallery), "Try a photo")
    page.set_input_files("#file", file)
    expect(page.locator("#verdict")).to_have_text("e")
    file.unlink()
    click(page, "Yes, it is")
    settle(page)
    assert gallery.classes()["e"] == 6
    dragging, data = page.context.new_cdp_session(page), {"items": [], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": 99, "y": 300, "data": data | {"files": [str(tmp_path)]}}
        dragging.send("Input.dispatchDragEvent", event)
    expect(page.locator("#notice")).to_contain_text("is a folder")
    assert text(page, "#lost") is None


def test_names_with_commas_outlast_a_restart(opened, tmp_path, pile, backbone):
    def restarted():
        settle(page := opened(dynfew.Gallery(tmp_path / "g"), pile[:5], backbone))
        return page

    (page := restarted()).fill("#names", "metal, glass; paper")
    until(page, "state.server.classes.length === 3")
    expect((page := restarted()).locator("#names")).to_have_value("metal\nglass\npaper")
    for name in ("Inspect", "Begin"):
        click(page, name)
    settle(page)
    expect((page := restarted()).locator("#search-list span")).to_have_count(3)
    assert page.evaluate("state.server.is_inspection")


def test_the_download_for_names_is_offered_shown_cancelled_and_resumed(
    opened,
    tmp_path,
    backbone,
    mirror,
    monkeypatch,
):
    """The download is real, and the text tower that would follow it is not."""
    gallery, go_on, original = (
        dynfew.Gallery(tmp_path / "g"),
        threading.Semaphore(),
        download._pieces,
    )

    def slowly(url, start, end):
        return (x for x in original(url, start, end) if len(x) < 999 or go_on.acquire(timeout=60))

    def enroll(description, **_):
        download.fetch(mirror.url, "vision_model.")
        photos = write_classes(tmp_path / "photos", dict.fromkeys(description, 1))
        dynfew.Gallery(gallery.path).enroll(photos, backbone=backbone)

    monkeypatch.setattr(download, "_pieces", slowly)
    monkeypatch.setattr(gallery, "enroll", enroll)
    (page := opened(gallery)).fill("#names", "glass, metal, paper")
    click(page, "Begin")
    assert "1.1 GB" in text(page, "dialog") and not mirror.sent
    click(page, "Download")
    until(page, "document.querySelector('main progress')?.value === 1")
    click(page, "Cancel")
    expect(page.locator("#listed span")).to_have_count(3)
    go_on.release(99)
    mirror.troubles = [None, None, *["early"] * 5]
    for name in ("Begin", "Download"):
        click(page, name)
    until(page, "document.getElementById('failure')")
    assert "broke off" in text(page, "#failure") and not gallery.revision()
    mirror.sent = 0
    for name in ("Begin", "Download"):
        click(page, name)
    until(page, "state.server.has_begun")
    assert [*gallery.classes()] == ["glass", "metal", "paper"] and 0 < mirror.sent < 3_000_000


def test_a_photo_of_the_pile_that_is_taught_keeps_its_path(gallery, pile):
    with contextlib.closing(Session(gallery, pile[:4], None)) as session:
        session.teach("page", pile[2].read_bytes(), "2", "class")
    assert str(pile[2]) in [example.path for example in gallery.examples("2")]


def test_a_bad_photo_can_be_put_back_on_another_day(opened, gallery, pile):
    click(page := opened(gallery, pile), "Bad photo")
    settle(page)
    click(again := opened(gallery, pile), "Finish")
    click(again, "Bad photos")
    click(again, "Put back 1")
    settle(again)
    assert again.locator("#total-bad").count() == 0 and total(gallery) == 35


def test_the_start_can_be_taken_back(opened, tmp_path, pile, backbone):
    click(page := opened(dynfew.Gallery(tmp_path / "g"), pile, backbone), "Inspect")
    for name in ("Begin", "Undo"):
        click(page, name)
    expect(page.locator("#begin")).to_be_visible()


def test_an_old_tab_is_told_what_to_do(opened, gallery):
    page = opened(gallery)
    page.goto(page.url[:-3])
    expect(page.locator("body")).to_contain_text("from an earlier run")


@pytest.mark.parametrize("was_marked", [True, False])
def test_a_removed_class_leaves_the_marks_even_while_a_page_is_open(gallery, pile, was_marked):
    file = gallery.path.with_name(f"{gallery.path.name}-review")
    with contextlib.closing(Session(gallery, pile[:4], None)) as session:
        session.marks.give_keys(gallery.classes())
        if was_marked:
            session.label("page", [], "café x", "class", others=[0])
            assert "caf" in file.read_text()
        dynfew.Gallery(gallery.path).remove("café x")
        assert not file.exists() or "caf" not in file.read_text()
        session.label("page", [1], "", "bad", others=[])
        assert "caf" not in file.read_text()
        assert (session.bad(), session.marks.keys.index("e")) == ([1], 4)


def test_two_reviews_of_one_gallery_keep_each_others_marks(gallery, pile):
    with contextlib.ExitStack() as stack:
        first, second = (
            stack.enter_context(contextlib.closing(Session(gallery, pile[:4], None))) for _ in "ab"
        )
        first.label("page", [0], "", "bad", others=[])
        second.label("page", [1], "", "bad", others=[])
        assert second.bad() == [0, 1]


def test_removing_the_pile_keeps_the_bad_photos_marked(gallery, pile):
    gallery.enroll(unlabelled=pile[:2], fit=False)
    with contextlib.closing(Session(gallery, pile[:4], None)) as session:
        session.label("page", [0], "", "bad", others=[])
        gallery.remove(unlabelled=True)
        session.label("page", [1], "", "bad", others=[])
        assert session.bad() == [0, 1]
