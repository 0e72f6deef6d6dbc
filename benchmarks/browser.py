"""Headless Chromium and Firefox behind one small interface. Neither can reach the network.

Playwright drives Chromium. It needs its own build of Firefox, so the installed one is driven by
WebDriver BiDi.
"""

import base64
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

EXECUTABLES = {
    "chromium": shutil.which("chromium") or shutil.which("chromium-browser"),
    "firefox": shutil.which("firefox-esr") or shutil.which("firefox"),
}
_CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
_FIREFOX_PREFERENCES = {
    # The automation defaults give all file URLs one origin, unlike the Firefox that users run.
    "remote.prefs.recommended": False,
    "focusmanager.testmode": True,
    "termsofuse.bypassNotification": True,
    "browser.aboutwelcome.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.startup.page": 0,
    "browser.startup.homepage_override.mstone": "ignore",
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "dom.push.connection.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
    "media.autoplay.default": 0,
    "media.default_volume": "0.0",  # Audible playback fails on a machine without a sound device.
}
#: WebDriver's code points for keys that are not characters.
_WEBDRIVER_KEYS = {
    "Enter": "\ue006",
    "Escape": "\ue00c",
    "Space": " ",
    "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}


def wait_until(get_value, timeout=60):
    """Return the first truthy result of `get_value`."""
    deadline = time.monotonic() + timeout
    while not (value := get_value()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition did not hold within {timeout} s.")
        time.sleep(0.02)
    return value


class ChromiumTab:
    def __init__(self, context, errors):
        self.context, self.errors, self.page = context, errors, context.new_page()
        self.page.on("pageerror", lambda error: errors.append(str(error)))
        self.page.on("console", lambda m: "Security Policy" in m.text and errors.append(m.text))

    def open_sibling(self):
        return ChromiumTab(self.context, self.errors)

    def navigate(self, path):
        self.page.goto("about:blank")
        self.page.goto(path.as_uri())

    def evaluate(self, expression):
        return self.page.evaluate(expression)

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def upload_file(self, selector, path):
        self.page.set_input_files(selector, path)

    def download_file(self, key, path):
        with self.page.expect_download() as download:
            self.press_keys(key)
        download.value.save_as(path)
        return path

    def save_screenshot(self, path):
        self.page.screenshot(path=path)


class BidiSession:
    """A WebDriver BiDi connection, which collects the pages' uncaught errors."""

    def __init__(self, socket, download_directory):
        self.socket, self.download_directory = socket, download_directory
        self.command_ids, self.errors = count(), []
        self.send_command("session.new", capabilities={})
        self.send_command("session.subscribe", events=["log.entryAdded"])

    def send_command(self, method, **parameters):
        command_id = next(self.command_ids)
        self.socket.send(json.dumps({"id": command_id, "method": method, "params": parameters}))
        while (message := json.loads(self.socket.recv(timeout=120))).get("id") != command_id:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        if message["type"] == "error":
            raise RuntimeError(f"{method}: {message['message']}")
        return message["result"]


class FirefoxTab:
    def __init__(self, session, user_context):
        self.session, self.user_context, self.errors = session, user_context, session.errors
        options = {"type": "tab", "userContext": user_context}
        self.context = session.send_command("browsingContext.create", **options)["context"]
        self._send_command("browsingContext.setViewport", viewport={"width": 1280, "height": 720})

    def _send_command(self, method, **parameters):
        return self.session.send_command(method, context=self.context, **parameters)

    def _evaluate_remotely(self, expression):
        options = {"target": {"context": self.context}, "awaitPromise": True}
        reply = self.session.send_command("script.evaluate", expression=expression, **options)
        if reply["type"] == "exception":
            raise RuntimeError(reply["exceptionDetails"]["text"])
        return reply["result"]

    def open_sibling(self):
        return FirefoxTab(self.session, self.user_context)

    def navigate(self, path):
        for url in ("about:blank", path.as_uri()):
            self._send_command("browsingContext.navigate", url=url, wait="complete")

    def evaluate(self, expression):
        serialized = f"Promise.resolve({expression}).then((value) => JSON.stringify(value ?? null))"
        return json.loads(self._evaluate_remotely(serialized)["value"])

    def press_keys(self, *keys):
        values = [_WEBDRIVER_KEYS.get(key, key) for key in keys]
        events = [{"type": kind, "value": v} for v in values for kind in ("keyDown", "keyUp")]
        actions = [{"type": "key", "id": "keyboard", "actions": events}]
        self._send_command("input.performActions", actions=actions)

    def upload_file(self, selector, path):
        node = self._evaluate_remotely(f"document.querySelector({selector!r})")
        element = {"sharedId": node["sharedId"]}
        self._send_command("input.setFiles", element=element, files=[str(path)])

    def download_file(self, key, path):
        self.press_keys(key)
        directory = self.session.download_directory
        files = wait_until(lambda: [f for f in directory.glob("*.csv") if f.stat().st_size])
        return files[0].move(path)

    def save_screenshot(self, path):
        image = self._send_command("browsingContext.captureScreenshot")["data"]
        Path(path).write_bytes(base64.b64decode(image))


@contextmanager
def launch_chromium():
    """Yield a function whose context manager gives a tab with empty storage."""
    from playwright.sync_api import sync_playwright

    @contextmanager
    def open_tab():
        errors = []

        def block_request(route):
            errors.append(route.request.url)
            route.abort()

        with browser.new_context() as context:
            context.route(lambda url: not url.startswith("file:"), block_request)
            yield ChromiumTab(context, errors)

    with sync_playwright() as playwright:
        options = {"executable_path": EXECUTABLES["chromium"], "args": _CHROMIUM_FLAGS}
        browser = playwright.chromium.launch(**options)
        yield open_tab


@contextmanager
def launch_firefox():
    """Yield a function whose context manager gives a tab with empty storage."""
    from websockets.sync.client import connect

    @contextmanager
    def open_tab():
        session.errors.clear()
        user_context = session.send_command("browser.createUserContext")["userContext"]
        try:
            yield FirefoxTab(session, user_context)
        finally:
            session.send_command("browser.removeUserContext", userContext=user_context)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        profile, downloads, log = (Path(directory, name) for name in ("profile", "files", "log"))
        profile.mkdir()
        downloads.mkdir()
        preferences = _FIREFOX_PREFERENCES | {"browser.download.dir": str(downloads)}
        lines = (
            f'user_pref("{key}", {json.dumps(value)});\n' for key, value in preferences.items()
        )
        (profile / "user.js").write_text("".join(lines))
        command = [EXECUTABLES["firefox"], "--headless", "--no-remote", "--profile", str(profile)]
        environment = os.environ | {"HOME": directory, "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"}
        with log.open("w") as file:
            options = {"env": environment, "stdout": file, "stderr": file}
            process = subprocess.Popen([*command, "--remote-debugging-port=0"], **options)
        try:
            url = wait_until(lambda: re.search(r"(ws://127\S+)\n", log.read_text()))[1]
            with connect(f"{url}/session", proxy=None, max_size=None, ping_interval=None) as socket:
                session = BidiSession(socket, downloads)
                yield open_tab
        finally:
            process.terminate()
            process.wait()


LAUNCHERS = {"chromium": launch_chromium, "firefox": launch_firefox}
