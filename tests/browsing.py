"""onnxruntime-web and Chromium for the tests, which `.ci/run` installs."""

import contextlib
import functools
import shutil
import sys
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from bisect_ort.runtime.web.browser import Browser, find_browser
from helpers import wait_until

WEB, OLD_WEB = (Path(sys.prefix, name, "node_modules/onnxruntime-web") for name in ("web", "old-web"))
NATIVE_BUNDLE = WEB / "dist/ort.webgpu.min.mjs"
in_a_browser = [
    pytest.mark.extended,
    pytest.mark.skipif(not (WEB.exists() and shutil.which("chromium")), reason="needs onnxruntime-web and Chromium"),
]
# Tells the server what the page has come to show.
_REPORTING = """<script>new MutationObserver(() => fetch("/shown?" + verdict.textContent))
    .observe(verdict, {childList: true})</script>"""


@contextlib.contextmanager
def opened(address):
    with contextlib.ExitStack() as stack:
        Path("browsers").mkdir(exist_ok=True)
        stack.callback((browser := Browser(find_browser(None), address, Path("browsers").absolute())).end)
        yield browser


def verdict_of_attachment(folder="out", package=WEB, model=None):
    """What `repro.html` shows a maintainer who unpacks the archive and installs the package, or with another model."""
    shutil.rmtree("elsewhere", ignore_errors=True)
    zipfile.ZipFile(Path(folder, "repro.zip")).extractall("elsewhere")
    repro, shown = Path("elsewhere/repro").absolute(), []
    (repro / "node_modules").mkdir()
    (repro / "node_modules/onnxruntime-web").symlink_to(Path(package).absolute())
    with (repro / "repro.html").open("a") as page:
        page.write(_REPORTING)
    if model:
        shutil.copy(model, repro / "model.onnx")

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            shown.extend(self.path.split("/shown?")[1:])

        def log_error(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=repro)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with opened(f"http://127.0.0.1:{server.server_port}/repro.html"):
            wait_until(lambda: shown)
        server.shutdown()
    return shown[0].replace("%20", " ")
