"""The main flow in the installed Firefox.

Playwright drives only a Firefox of its own making, so this speaks Marionette, which is built in.
"""

import json
import re
import shutil
import socket
import subprocess

import pytest

from browsers import PATIENCE_MS
from labeller import assert_is_labelled, label_first_photo

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,",
    "toolkit.telemetry.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}
CONTROL = "\ue009"


class InFirefox:
    """Does what `Labeller` does, with WebDriver's real mouse and key events."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.send("NewSession", timeouts={"script": PATIENCE_MS})
        self.send("SetWindowRect", width=1200, height=860)

    def _receive(self):
        length = int(b"".join(iter(lambda: self._stream.read(1) or b":", b":")))
        return json.loads(self._stream.read(length))

    def send(self, command, **fields):
        message = json.dumps([0, 0, f"WebDriver:{command}", fields]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result.get("value")

    def once(self, expression, *values):
        """Return the value of a JavaScript expression as soon as it is truthy."""
        script = f"""
          const all = (selector) => [...document.querySelectorAll(selector)];
          const texts = (selector) => all(selector).map((node) => node.textContent).join();
          const poll = (done) => {{
            const value = {expression};
            value ? done(value) : setTimeout(poll, 20, done);
          }};
          return new Promise(poll);"""
        return self.send("ExecuteScript", script=script, args=values)

    def _act(self, kind, *actions):
        self.send("PerformActions", actions=[{"type": kind, "id": kind, "actions": actions}])
        self.once("texts('#saved') === 'Saved'")

    def press(self, *keys):
        """Hold the keys down together."""
        self._act(
            "key", *({"type": way, "value": key} for way in ("keyDown", "keyUp") for key in keys)
        )

    def _mouse(self, *places):
        first, *rest = ({"type": "pointerMove", "x": int(x), "y": int(y)} for x, y in places)
        down, up = ({"type": way, "button": 0} for way in ("pointerDown", "pointerUp"))
        self._act("pointer", first, down, *rest, up)

    def push(self, name):
        is_it = "node.checkVisibility() && node.textContent.startsWith(arguments[0])"
        box = self.once(f"all('button').find((node) => {is_it})?.getBoundingClientRect()", name)
        self._mouse((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))

    def drag(self, *points):
        box = self.once("all('#stage image')[0]?.getBoundingClientRect()")
        scale = box["width"] / 320
        self._mouse(*((box["x"] + x * scale, box["y"] + y * scale) for x, y in points))

    click = drag

    def reads(self, selector, text):
        self.once("texts(arguments[0]) === arguments[1]", selector, text)

    def sees(self, accepted):
        self.reads("#object-list .accepted .cut", ",".join(accepted))

    def is_on(self, name):
        self.reads("#photo-name", name)
        self.once("all('#waiting')[0].hidden")


@pytest.fixture
def firefox(tmp_path):
    if not FIREFOX:
        pytest.skip("needs Firefox")
    (profile := tmp_path / "profile").mkdir()
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in PREFERENCES.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = [FIREFOX, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"Listening on port (\d+)", line) for line in process.stdout)
            port = int(next(filter(None, found))[1])
            with (
                socket.create_connection(("127.0.0.1", port)) as link,
                link.makefile("rwb") as stream,
            ):
                yield InFirefox(stream)
        finally:
            process.terminate()


@pytest.mark.slow
def test_a_photo_is_labelled_undone_and_exported(api, firefox):
    firefox.send("Navigate", url=api.link)
    firefox.is_on("000.png")
    label_first_photo(firefox)
    assert_is_labelled(api)
    firefox.press(CONTROL, "z")
    firefox.is_on("000.png")
    firefox.reads("#finished", "0 of 4 finished")
    firefox.press("f")
    firefox.reads("#finished", "1 of 4 finished")
    firefox.push("Export")
    firefox.push("Write the files")
    firefox.reads("#exported", "Wrote 3 objects in 1 photo.")
