"""Drives a headless Chromium over its debugging pipe, for pages in files."""

import base64
import json
import os
import select
import shutil
import signal
import time

FLAGS = [
    "--remote-debugging-pipe",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--window-size=1500,950",
]
NO_BUSES = {"DBUS_SYSTEM_BUS_ADDRESS": "disabled:", "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
PATIENCE = 120


class Browser:
    def __init__(self, folder):
        program = shutil.which("chromium-headless-shell")
        assert program, "run `scripts/setup test-full`"
        (its_input, self.output), (self.input, its_output) = os.pipe(), os.pipe()
        flags = [*FLAGS, f"--user-data-dir={folder}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # Chromium does not start as root without it
        # The pipe is descriptors 3 and 4, and either of ours may have the other's number.
        spare = max(its_input, its_output, 4) + 1
        moves = [(its_output, spare), (its_input, 3), (spare, 4)]
        actions = [(os.POSIX_SPAWN_DUP2, *move) for move in moves]
        self.process = os.posix_spawn(
            program, [program, *flags], os.environ | NO_BUSES, file_actions=actions, setsid=True
        )
        os.close(its_input)
        os.close(its_output)
        self.unread, self.calls, self.events, self.session = b"", 0, [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Runtime", "Log", "Network", "Page"):
            self.call(f"{domain}.enable")

    def close(self):
        os.killpg(self.process, signal.SIGKILL)
        os.waitpid(self.process, 0)
        os.close(self.input)
        os.close(self.output)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.input], [], [], PATIENCE)[0], "the browser does not answer"
            more = os.read(self.input, 1 << 20)
            assert more, "the browser has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": params, **self.session}
        os.write(self.output, json.dumps(message).encode() + b"\0")
        while (answer := self.receive()).get("id") != self.calls:
            self.events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def run(self, script):
        answer = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.run(f"{found}.map((element) => element.textContent)")

    def wait_for(self, selector, count=1):
        deadline = time.monotonic() + PATIENCE
        while self.run(f"document.querySelectorAll({json.dumps(selector)}).length") < count:
            assert time.monotonic() < deadline and not self.complaints(), self.complaints()
            time.sleep(0.02)

    def open(self, path, view=""):
        self.call("Page.navigate", url="about:blank")
        self.events.clear()
        self.call("Page.navigate", url=f"{path.as_uri()}#{view}")
        self.wait_for(".view")

    def middle_of(self, selector, text=""):
        """Of the first such element with that text that the mouse can reach."""
        self.run("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        place = self.run(f"""
            [...document.querySelectorAll({json.dumps(selector)})]
              .filter((element) => element.textContent.includes({json.dumps(text)}))
              .map((element) => {{
                const box = element.getBoundingClientRect();
                const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
                return element.contains(document.elementFromPoint(x, y)) && {{x, y}};
              }}).find(Boolean)""")
        assert place, f"no {selector} with {text!r} is in sight"
        return place

    def mouse(self, kind, **params):
        self.call("Input.dispatchMouseEvent", type=kind, **params)

    def click(self, selector, text=""):
        place = self.middle_of(selector, text)
        for kind in ("mousePressed", "mouseReleased"):
            self.mouse(kind, **place, button="left", clickCount=1)

    def enter(self, selector, text):
        """Replaces what a field holds, and presses Enter."""
        self.click(selector)
        self.run("document.activeElement.select()")
        self.call("Input.insertText", text=text)
        key = {"key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13}
        self.call("Input.dispatchKeyEvent", type="keyDown", **key)

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def complaints(self):
        """Exceptions, console messages, dialogs, and requests for anything but the page."""
        kinds = ("exceptionThrown", "consoleAPICalled", "entryAdded", "javascriptDialogOpening")
        requests = [event for event in self.events if event["method"].endswith("requestWillBeSent")]
        return [event for event in self.events if event["method"].endswith(kinds)] + requests[1:]
