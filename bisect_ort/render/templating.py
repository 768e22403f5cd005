"""The templates, and the filters that keep a model's text plain in each language."""

import contextlib
import functools
import json
import threading
from pathlib import Path
from typing import Any

import jinja2

from bisect_ort.disk import cache_folder
from bisect_ort.render import text
from bisect_ort.runtime.target import OPTIMIZATION_LEVELS
from bisect_ort.units import counted, format_size
from bisect_ort.version import VERSION


class _Cache(jinja2.FileSystemBytecodeCache):
    """Keeps compiled templates, which saves a tenth of a short run. A full disk only loses that gain."""

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with contextlib.suppress(OSError):
            super().dump_bytecode(bucket)


def _cache() -> _Cache | None:
    with contextlib.suppress(OSError):
        return _Cache(str(cache_folder("templates")), f"{VERSION}-%s")
    return None


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        bytecode_cache=_cache(),
        autoescape=lambda name: ".html" in (name or ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "py": ascii,
        "json": json.dumps,  # its strings are those of C# and JavaScript too
        "cpp": text.cpp_string,
        "level_constant": OPTIMIZATION_LEVELS.__getitem__,
        "md": text.markdown,
        "block": text.code_block,
        "line": lambda value: text.printable(str(value)),
        "lines": text.printable_lines,
        "size": format_size,
        "counted": counted,
    }
    environment.tests["code"] = lambda value: isinstance(value, text.Code)
    return environment


@functools.cache
def compile_ahead() -> None:
    """Compiles the usual templates in the background, while the search waits for its workers."""

    def compile_all() -> None:
        for name in ("repro.py", "session.py", "workaround.py", "issue.md", "report.html", "parts.html", "fault.html"):
            _environment().get_template(f"{name}.jinja")

    threading.Thread(target=compile_all, daemon=True).start()


def render(name: str, **values: Any) -> str:
    return _environment().get_template(f"{name}.jinja").render(values)
