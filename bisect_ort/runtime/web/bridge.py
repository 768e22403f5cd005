"""Makes the Web Workers of one page look like sandboxed processes that follow the worker protocol.

A browser takes seconds to start, and one that the user has opened cannot be started again at all. So all workers share
one page. Each has its own instance of the WebAssembly module and its own GPU device, and the page can end one that
hangs.
"""

import hashlib
import itertools
import json
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bisect_ort.errors import RuntimeUnusableError
from bisect_ort.interrupts import pause
from bisect_ort.runtime.protocol import Job
from bisect_ort.runtime.sandbox import KEPT_OUTPUT, MAX_OUTPUT, Stop
from bisect_ort.runtime.web.browser import NO_BROWSER, Browser, find_browser
from bisect_ort.runtime.web.options import session_options
from bisect_ort.runtime.web.server import Server, Tab

BROWSER_START_SECONDS, USER_SECONDS = 60, 1800
LEAST_KEPT_MODEL = 4 * 1024**2  # a larger one holds its own weights, and is run many times
MEMORY_CHECK_SECONDS, CENSUS_SECONDS = 0.1, 2
# The default bundle has WebGPU kernels of its own, and logs its provider under another name.
_JSEP, _WEBGPU = "[JsExecutionProvider]", "[WebGpuExecutionProvider]"
_TAB_HAS_GONE = "The browser's tab crashed or was closed."


class Bridge:
    """The server of one bundle, and the browser that shows its page."""

    def __init__(self, bundle: Path, browser: str | None, scratch: Path, notice: Callable[[str], None]) -> None:
        """`browser` is the value of --browser. `notice` tells the user which address to open."""
        self.bundle, self._scratch, self._notice = bundle, scratch, notice
        self._program = None if browser == NO_BROWSER else find_browser(browser)
        self.server = Server(bundle.parent)
        self._browser: Browser | None = None
        self._numbers = itertools.count()
        self._last_census = 0.0

    def start(self, replies: Path) -> "WebWorker":
        """Starts a worker, and the browser if need be, without waiting for either."""
        self._keep_browser_running()
        return WebWorker(self, str(next(self._numbers)), replies)

    def _keep_browser_running(self) -> None:
        """Starts our own browser if there is none, or if its tab has crashed."""
        if self._program and (not self._browser or (self.server.tab and self.server.tab.is_gone)):
            self.discard_browser()
            self.server.tab = None
            self._browser = Browser(self._program, self.server.address, self._scratch)

    @property
    def live_tab(self) -> Tab | None:
        return tab if (tab := self.server.tab) and not tab.is_gone else None

    def await_tab(self) -> Tab:
        """Returns the page that does the trials, and waits until there is one."""
        self._keep_browser_running()
        if not (self._program or self.live_tab):
            again = "The page has gone. Open it again" if self.server.tab else "Open this in your browser"
            self._notice(f"{again}, and keep it in front: {self.server.address}")
        deadline = time.monotonic() + (BROWSER_START_SECONDS if self._browser else USER_SECONDS)
        while not (tab := self.live_tab):
            if self._browser and (self._browser.sandbox.process.poll() is not None or time.monotonic() > deadline):
                last = self._browser.sandbox.output().strip().rpartition("\n")[2] or "it printed nothing"
                raise RuntimeUnusableError(
                    f"The browser {self._program} did not open the page: {last}. --browser takes Chrome, Edge or "
                    "Chromium. For any other, --browser none prints an address to open."
                )
            if time.monotonic() > deadline:
                raise RuntimeUnusableError(f"The page was not opened within {USER_SECONDS // 60} minutes.")
            pause(0.02)
        return tab

    def memory(self) -> int:
        """Returns what all processes of our own browser use. That of the user's own is not known."""
        if not (browser := self._browser):
            return 0
        if time.monotonic() - self._last_census > CENSUS_SECONDS:
            self._last_census = time.monotonic()
            browser.sandbox.find_descendants()
        return browser.sandbox.current_memory()

    def discard_browser(self) -> None:
        """Ends our own browser, as a shader that hangs would hold its GPU process. The next worker gets a new one."""
        if self._browser:
            self._browser.end()
            self._browser, self._last_census = None, 0.0
            if self.server.tab:
                self.server.tab.is_gone = True

    def close(self) -> None:
        self.discard_browser()
        self.server.close()


class WebWorker:
    """One Web Worker. The server's threads call `receive` and `output_path`."""

    def __init__(self, bridge: Bridge, name: str, replies: Path) -> None:
        self._bridge, self._name, self._replies = bridge, name, replies
        self._tab: Tab | None = None
        self._console, self._tokens = "", list[str]()
        self._outputs: Path | None = None
        self._has_died = self._is_ended = False
        self._memory_before = self.peak_memory = 0
        bridge.server.recipients[name] = self
        if tab := bridge.live_tab:
            self._start_in(tab)

    def _start_in(self, tab: Tab) -> None:
        self._tab = tab
        tab.orders.put({"start": self._name, "bundle": self._bridge.bundle.name})

    @property
    def exit_code(self) -> None:
        """A tab has none."""

    @property
    def is_lost(self) -> bool:
        """Whether the worker has gone with its page, through no job of its own."""
        return self._tab is not None and self._tab.is_gone

    def receive(self, message: dict[str, Any]) -> None:
        lines = "".join(f"{line}\n" for line in message.get("console", ()))
        self._console = (self._console + lines.replace(_JSEP, _WEBGPU))[-MAX_OUTPUT:]
        reply = message.get("reply", {})
        if "outputs" in reply:
            reply["outputs"] = [
                {name: str(self.output_path(f"{run}-{position}")) for position, name in enumerate(names)}
                for run, names in enumerate(reply["outputs"])
            ]
        if "ready" in reply:
            reply["ready"]["file"] = self._bridge.bundle.name
        with self._replies.open("ab") as file:
            file.write(json.dumps(reply).encode() + b"\n")
        self._has_died = self._has_died or message.get("has_died", False)

    def output_path(self, name: str) -> Path | None:
        return Path(f"{self._outputs}-{name}") if self._outputs else None

    def send_job(self, job: Job, request: dict[str, Any]) -> None:
        """Lets the page have the files of this job and no others, and sends it the job."""
        assert self._tab
        self._withdraw_files()
        self._console, self._outputs = "", request["outputs"]
        self._memory_before, self.peak_memory = self._bridge.memory(), 0
        order = {
            **{key: request[key] for key in ("log", "skips_errors", "stop_if_slower_than")},
            "options": session_options(job.target),
            "wants_outputs": self._outputs is not None,
            "model": self._offer(job.model, is_kept=job.model.stat().st_size > LEAST_KEPT_MODEL),
            "data": [[name, self._offer(job.model.parent / name, is_kept=True)] for name in job.data_files()],
            "runs": [[[name, self._offer(path)] for name, path in run.items()] for run in job.runs],
        }
        self._tab.orders.put({"job": order, "worker": self._name})

    def _offer(self, path: Path, *, is_kept: bool = False) -> dict[str, Any]:
        """Makes a file available. The page can keep one by its version, so that weights are sent only once."""
        token, status = secrets.token_urlsafe(9), path.stat()
        self._bridge.server.files[token] = path
        self._tokens.append(token)
        version = hashlib.sha256(ascii((path, status.st_ino, status.st_mtime_ns, status.st_size)).encode()).hexdigest()
        return {"token": token, "is_kept": is_kept, "version": version if is_kept else token}

    def _withdraw_files(self) -> None:
        while self._tokens:
            del self._bridge.server.files[self._tokens.pop()]

    def output(self, most_bytes: int = KEPT_OUTPUT) -> str:
        """Returns the end of what the console has had since the job was sent."""
        return (self._console + _TAB_HAS_GONE * self.is_lost)[-most_bytes:]

    def wait_until_started(self, is_done: Callable[[], bool], seconds: float) -> Stop:
        """Waits for the greeting. The user's time to open the page does not count."""
        if self._tab is None:
            self._start_in(self._bridge.await_tab())
            for other in list(self._bridge.server.recipients.values()):  # the spares that have waited for the page too
                if isinstance(other, WebWorker) and other._tab is None:
                    other._start_in(self._bridge.await_tab())
        return self.wait(is_done, seconds, None)

    def wait(self, is_done: Callable[[], bool], seconds: float, memory_limit: int | None) -> Stop:
        """Waits until `is_done` is true, the worker or its tab dies, or a limit is exceeded. Returns which it was."""
        started = last_look = time.monotonic()
        while True:
            has_died = self._has_died or self.is_lost
            if is_done():
                self._withdraw_files()
                return "done"
            if has_died:
                return "exited"
            now = time.monotonic()
            if memory_limit and now - last_look > MEMORY_CHECK_SECONDS:
                last_look = now
                self.peak_memory = max(self.peak_memory, self.current_memory())
            is_too_large = memory_limit is not None and self.peak_memory > memory_limit
            if is_too_large or now - started > seconds:
                self._bridge.discard_browser()
                self._tab = None  # so that the tab is not taken to have crashed
                return "memory" if is_too_large else "hang"
            pause(min(0.02, 0.0005 + (now - started) / 20))

    def current_memory(self) -> int:
        """Returns how much the browser has grown since the last job began."""
        return max(0, self._bridge.memory() - self._memory_before)

    def kill(self) -> None:
        if not self._is_ended:
            self._is_ended = True
            self._withdraw_files()
            del self._bridge.server.recipients[self._name]
            if tab := self._bridge.live_tab:
                tab.orders.put({"end": self._name})

    end = kill
