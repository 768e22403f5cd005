"""The HTTP server behind the page. It listens on loopback only, and answers only addresses that start with its secret.

| Address | Is |
|---|---|
| `GET /` and `/page/NAME` | the page and its scripts |
| `GET /package/NAME` | a script or a WebAssembly file of onnxruntime-web |
| `GET /orders` | a stream of JSON lines for the page, for as long as it lives |
| `GET /file/TOKEN` | a file that a running job reads |
| `PUT /output/WORKER/RUN-POSITION` | one output of a running job |
| `POST /reply/WORKER` | a reply of the protocol, with the lines that the console has had since the last |
"""

import contextlib
import json
import queue
import re
import secrets
import shutil
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Protocol

PAGE_FOLDER = Path(__file__).with_name("page")
HEARTBEAT_SECONDS = 0.1  # a write is the only way to learn that the tab has gone
_CHUNK_BYTES = 1024**2
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".wasm": "application/wasm",
}
_PAGE_FILE, _PACKAGE_FILE = re.compile(r"\w+\.(html|js)"), re.compile(r"ort[\w.-]*\.(m?js|wasm)")


class Recipient(Protocol):
    """What the server needs of a worker."""

    def receive(self, message: dict[str, Any]) -> None: ...

    def output_path(self, name: str) -> Path | None:
        """Returns where to save an output, or None if the running job has not asked for any."""


class Tab:
    """One page that has connected, until it is closed or crashes."""

    def __init__(self) -> None:
        self.orders = queue.SimpleQueue[dict[str, Any]]()
        self.is_gone = False


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, package: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.package, self.secret = package, secrets.token_urlsafe(16)
        self.tab: Tab | None = None
        self.files: dict[str, Path] = {}  # by token
        self.recipients: dict[str, Recipient] = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/{self.secret}/"

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Stays silent. Connections break whenever a worker is ended, and its job says what that means."""

    def close(self) -> None:
        if self.tab:
            self.tab.orders.put({"finish": True})
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _route(self) -> tuple[str, str]:
        """Returns the first part of the address after the secret, and the rest."""
        secret, _, rest = self.path.partition("?")[0].removeprefix("/").partition("/")
        if not secrets.compare_digest(secret.encode(), self.server.secret.encode()):
            return "", ""
        first, _, name = rest.partition("/")
        return (first, name) if rest else ("page", "index.html")

    def _begin(self, headers: dict[str, str]) -> None:
        self.send_response(HTTPStatus.OK)
        for key, value in {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", **headers}.items():
            self.send_header(key, value)
        self.end_headers()

    def do_GET(self) -> None:
        match self._route():
            case "orders", "":
                self._stream_orders()
            case "page", name if _PAGE_FILE.fullmatch(name):
                self._send_file(PAGE_FOLDER / name, may_be_cached=True)
            case "package", name if _PACKAGE_FILE.fullmatch(name):
                self._send_file(self.server.package / name, may_be_cached=True)
            case "file", token if path := self.server.files.get(token):
                self._send_file(path, may_be_cached=False)
            case _:
                self.send_error(HTTPStatus.NOT_FOUND)

    def _send_file(self, path: Path, *, may_be_cached: bool) -> None:
        """Sends a file. A browser keeps the compiled code of one that it may cache, so later workers start sooner."""
        if not path.is_file():
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        kind = {"Content-Type": _TYPES[path.suffix], "Cache-Control": "max-age=86400"} if may_be_cached else {}
        with path.open("rb") as file:
            self._begin({"Content-Length": str(path.stat().st_size), **kind})
            shutil.copyfileobj(file, self.wfile, _CHUNK_BYTES)

    def _stream_orders(self) -> None:
        """Makes the caller the page that does the trials, unless another still does."""
        if self.server.tab and not self.server.tab.is_gone:
            self.send_error(HTTPStatus.CONFLICT)
            return
        self.server.tab = tab = Tab()
        try:
            self._begin({"Content-Type": "application/x-ndjson", "Connection": "close"})
            order: dict[str, Any] = {}
            while "finish" not in order and not tab.is_gone:
                order = {}
                with contextlib.suppress(queue.Empty):
                    order = tab.orders.get(timeout=HEARTBEAT_SECONDS)
                self.wfile.write(json.dumps(order).encode() + b"\n")
        finally:
            tab.is_gone = True

    def do_POST(self) -> None:
        first, name = self._route()
        if first != "reply" or not (recipient := self.server.recipients.get(name)):
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        recipient.receive(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self._begin({"Content-Length": "0"})

    def do_PUT(self) -> None:
        first, rest = self._route()
        worker, _, name = rest.partition("/")
        recipient = self.server.recipients.get(worker)
        if not (first == "output" and re.fullmatch(r"\d+-\d+", name) and recipient) or not (
            path := recipient.output_path(name)
        ):
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        left = int(self.headers["Content-Length"])
        try:
            with path.open("wb") as file:
                while chunk := self.rfile.read(min(left, _CHUNK_BYTES)):
                    left -= file.write(chunk)
        except OSError as error:  # such as a full disk, which the page could not tell from any other trouble
            recipient.receive({"reply": {"activity": "files", "error": str(error), "errno": error.errno}})
            raise
        self._begin({"Content-Length": "0"})
