"""Headless Chromium, driven through ChromeDriver's own protocol."""

import base64
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from support.needs import free_port, missing

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--hide-scrollbars"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--disable-dev-shm-usage",
]
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _call(url, body=None, method=None):
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), method=method)
    with _NO_PROXY.open(request, timeout=120) as reply:
        return json.load(reply)["value"]


class Browser:
    def __init__(self, session):
        self._session = session

    def devtools(self, command, **parameters):
        return _call(f"{self._session}/goog/cdp/execute", {"cmd": command, "params": parameters})

    def open(self, path, width=1366, height=800):
        _call(f"{self._session}/url", {"url": "about:blank"})
        self.errors(), self.requests()
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        _call(f"{self._session}/url", {"url": Path(path).resolve().as_uri()})

    def evaluate(self, expression):
        return _call(f"{self._session}/execute/sync", {"script": f"return {expression}", "args": []})

    def wait_for(self, expression):
        deadline = time.monotonic() + 60
        while not self.evaluate(expression):
            assert time.monotonic() < deadline, f"never true: {expression}"
            time.sleep(0.1)

    def errors(self):
        """The console's errors since the last call."""
        entries = _call(f"{self._session}/se/log", {"type": "browser"})
        return [entry["message"] for entry in entries if entry["level"] == "SEVERE"]

    def requests(self):
        """Every address that a page asked for since the last call, but for inline data."""
        entries = _call(f"{self._session}/se/log", {"type": "performance"})
        events = [json.loads(entry["message"])["message"] for entry in entries]
        urls = [e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"]
        return [url for url in urls if not url.startswith("data:")]

    def screenshot(self, path, top=0, height=None):
        width, whole = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": top, "width": width, "height": height or whole - top, "scale": 1}
        image = self.devtools("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        Path(path).write_bytes(base64.b64decode(image["data"]))


@contextlib.contextmanager
def chromium():
    binary, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not binary or not driver:
        missing("chromium and chromedriver are not installed")
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with contextlib.ExitStack() as stack:
        profile = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        process = stack.enter_context(subprocess.Popen([driver, f"--port={port}", "--silent"]))
        stack.callback(process.terminate)
        _wait_until_ready(address)
        flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * as_root]
        wanted = {
            "goog:chromeOptions": {"binary": binary, "args": flags},
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
        }
        started = _call(f"{address}/session", {"capabilities": {"alwaysMatch": wanted}})
        session = f"{address}/session/{started['sessionId']}"
        stack.callback(_call, session, method="DELETE")
        yield Browser(session)


def _wait_until_ready(address):
    for _ in range(600):
        with contextlib.suppress(OSError):
            return _call(f"{address}/status")
        time.sleep(0.05)
    raise TimeoutError("chromedriver didn't start")
