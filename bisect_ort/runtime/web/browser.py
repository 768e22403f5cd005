"""Finds Chrome, Edge or Chromium, and runs it without a window, with a profile of its own."""

import contextlib
import html
import os
import shutil
import sys
import tempfile
from pathlib import Path

from bisect_ort.disk import discard
from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.runtime.sandbox import Sandbox

NO_BROWSER = "none"  # the value of --browser with which the user opens the page
_NAMES = ("google-chrome", "google-chrome-stable", "chrome", "microsoft-edge", "msedge", "chromium", "chromium-browser")
_ON_WINDOWS = ("Google/Chrome/Application/chrome.exe", "Microsoft/Edge/Application/msedge.exe")
_ON_A_MAC = ("Google Chrome", "Microsoft Edge", "Chromium")
_FLAGS = (
    "--headless",
    "--no-first-run",
    "--no-default-browser-check",
    # It needs no network, and must not ask the user for a key ring.
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-extensions",
    "--disable-breakpad",
    "--password-store=basic",
    "--use-mock-keychain",
    # V8 takes minutes to optimize some of the module's largest functions, and trials would wait behind that.
    # So it gets one thread, and only for the functions that are as hot as a kernel's inner loop.
    "--js-flags=--wasm-num-compilation-tasks=1 --wasm-tiering-budget=2000000000",
    # Trials lose the GPU on purpose, and Chromium would then keep it from the page.
    "--disable-domain-blocking-for-3d-apis",
    "--disable-gpu-process-crash-limit",
)
# On Linux WebGPU is off by default. With these it takes a Vulkan GPU, and without one the software adapter.
_FLAGS_ON_LINUX = ("--enable-unsafe-webgpu", "--enable-unsafe-swiftshader", "--disable-dev-shm-usage")


def find_browser(wanted: str | None) -> str:
    """Returns the program that --browser names, or without that the first browser that is installed."""
    if wanted:
        if found := shutil.which(wanted):
            return str(Path(found).absolute())
        raise BadInputError(f"--browser: there is no program {wanted}. Give that of Chrome, Edge or Chromium, or none.")
    roots = filter(None, map(os.environ.get, ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")))
    on_windows = [str(Path(root, inner)) for root in roots for inner in _ON_WINDOWS]
    on_a_mac = [f"/Applications/{name}.app/Contents/MacOS/{name}" for name in _ON_A_MAC]
    if found := next(filter(None, map(shutil.which, [*_NAMES, *on_windows, *on_a_mac])), None):
        return found
    raise RuntimeUnusableError(
        "onnxruntime-web needs a browser, and Chrome, Edge and Chromium were not found. Name one with --browser, "
        "or get an address to open in any browser with --browser none."
    )


class Browser:
    """One running browser with one page."""

    def __init__(self, program: str, address: str, scratch: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="browser-", dir=scratch))
        self._profile = self._folder / "profile"
        # Other users can read a command line, so the address with its secret goes through a file.
        opener = self._folder / "open.html"
        opener.write_text(f'<meta http-equiv="refresh" content="0; url={html.escape(address)}">', encoding="utf-8")
        flags = [*_FLAGS, *_FLAGS_ON_LINUX * (sys.platform == "linux"), f"--user-data-dir={self._profile}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")  # Chromium does not start as root without it
        # Crash reports and caches go to these folders, whatever the profile is.
        own_folders = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"), str(self._folder / "own"))
        try:
            command = [program, *flags, opener.absolute().as_uri()]
            self.sandbox = Sandbox(command, self._folder, is_foreign=True, environment=own_folders)
        except OSError as error:
            raise RuntimeUnusableError(f"Cannot start the browser {program}: {error}") from error

    def end(self) -> None:
        """Kills the browser, and removes its profile and the folder that it keeps for its socket among the system's."""
        self.sandbox.end()
        with contextlib.suppress(OSError):
            socket_folder = (self._profile / "SingletonSocket").readlink().parent
            for name in ("SingletonSocket", "SingletonCookie"):
                (socket_folder / name).unlink(missing_ok=True)
            socket_folder.rmdir()
        discard(self._folder)
