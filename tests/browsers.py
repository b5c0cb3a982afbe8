"""Drives the review page in Chromium, by Playwright, and in Firefox, by WebDriver BiDi."""

import contextlib
import json
import shutil
import subprocess
import threading
import time

import pytest

# WebDriver's codes for the keys that type nothing.
_KEYS = {"Enter": "\ue006", "Control": "\ue009", "Escape": "\ue00c", "Space": " "}
_KEYS |= {"ArrowUp": "\ue013", "ArrowRight": "\ue014", "ArrowDown": "\ue015"}


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextlib.contextmanager
def firefox(folder):
    """Playwright drives only its own build of Firefox."""
    import websocket

    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("firefox is not on PATH")
    command = [program, "--headless", "--remote-debugging-port=0", "--profile", folder]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line.split()[-1] for line in process.stderr if "ws://" in line)
            threading.Thread(target=process.stderr.read, daemon=True).start()
            link = websocket.create_connection(f"{address}/session", 60, suppress_origin=True)
            with contextlib.closing(link):
                yield _Firefox(link)
        finally:
            process.terminate()


class _Firefox:
    """Its one tab, with those methods of Playwright's page that the keyboard's tests need."""

    def __init__(self, link):
        self._link, self.keyboard = link, self
        self._call("session.new", capabilities={})
        self._call("session.subscribe", events=["log.entryAdded"])
        # In the first tab, the address bar has the focus.
        self._tab = self._call("browsingContext.create", type="tab")["context"]

    def _call(self, method, **params):
        self._link.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (reply := json.loads(self._link.recv()))["type"] == "event":
            if reply["params"]["type"] == "javascript":
                self._on_error(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def _perform(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        self._call("input.performActions", context=self._tab, actions=[source])

    def new_page(self):
        return self

    def on(self, _, action):
        self._on_error = action

    def goto(self, address):
        self._call("browsingContext.navigate", context=self._tab, url=address, wait="complete")

    def close(self):
        self.goto("about:blank")

    def evaluate(self, expression):
        script = {"expression": f"JSON.stringify(({expression}) ?? null)", "awaitPromise": False}
        found = self._call("script.evaluate", target={"context": self._tab}, **script)
        assert found["type"] == "success", found
        return json.loads(found["result"]["value"])

    def click(self, selector):
        box = self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect()")
        move = {"type": "pointerMove", "x": int(box["x"]) + 9, "y": int(box["y"]) + 9}
        presses = ({"type": x, "button": 0} for x in ("pointerDown", "pointerUp"))
        self._perform("pointer", [move, *presses])

    def type(self, text, delay=0):
        for key in text:
            self.press(key)
            time.sleep(delay / 1000)

    def press(self, chord):
        keys = [_KEYS.get(name, name) for name in chord.split("+")]
        steps = [*(("keyDown", x) for x in keys), *(("keyUp", x) for x in reversed(keys))]
        self._perform("key", [{"type": kind, "value": key} for kind, key in steps])


def until(page, condition):
    """It asks the server again and again, and does not wait for the page's own next round."""
    deadline = time.monotonic() + 60
    while True:
        page.evaluate("void (window.isFresh = false, refresh().then(() => (isFresh = true)))")
        while not page.evaluate("isFresh"):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        if page.evaluate(f"Boolean({condition})"):
            return
        assert time.monotonic() < deadline, page.evaluate("[state.server, state.notice]")
        time.sleep(0.03)


def settle(page):
    """Until the page is up to date. Its pause against double presses is then taken as over."""
    is_current = "Object.values(state.server.is_current).every(Boolean)"
    until(page, f"state.server && !state.pending && !state.server.work && {is_current}")
    page.evaluate("void (state.actedAt = enteredAt = -Infinity)")


def press(page, *keys):
    for key in keys:
        settle(page)
        page.keyboard.press(key)
    settle(page)


def text(page, selector):
    """Of the first element that matches, or None."""
    return page.evaluate(f"document.querySelector({selector!r})?.textContent ?? null")
