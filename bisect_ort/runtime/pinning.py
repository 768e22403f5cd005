"""The settings that keep single nodes on the CPU provider within one session, and the runtimes that have them."""

import re
from collections.abc import Sequence

from bisect_ort.runtime.providers import CPU, provider_named
from bisect_ort.runtime.target import Target
from bisect_ort.units import release_of

BY_NAME_KEY = "session.name_based_layer_assignment"
FIRST_WITH_KEY = (1, 28)  # older releases ignore it without a word
_BY_TAG_KEY = "session.layer_assignment_settings"  # the two exclude each other
_SYNTAX = re.compile(r"[,;()\n]|^[=\s]|\s$")


def _has_key(version: str) -> bool:
    return release_of(version) >= FIRST_WITH_KEY


def can_pin(provider: str, version: str) -> bool:
    """Whether this provider and release have a setting that keeps named nodes on the CPU provider."""
    return provider != CPU and (_has_key(version) or provider_named(provider).cpu_nodes_option is not None)


def runtime_that_pins(provider: str, version: str) -> str | None:
    """Names the release to upgrade to in order to pin nodes. Returns None if none is needed."""
    if provider == CPU or can_pin(provider, version):
        return None
    successor = provider_named(provider).successor
    package = successor.package if successor else "ONNX Runtime"
    return f"{package} {'.'.join(map(str, FIRST_WITH_KEY))} or later"


def pinning_settings(target: Target, version: str, names: Sequence[str]) -> list[tuple[dict[str, str], dict[str, str]]]:
    """Returns the ways to pin the named nodes, each as a session config and provider options. There may be none.

    A provider's own option goes first: it takes whole names, while the key also takes every name that holds one. But
    WebGPU's kernels in TypeScript ignore it.
    """
    ways: list[tuple[dict[str, str], dict[str, str]]] = []
    if (option := target.facts.cpu_nodes_option) and all(name and "\n" not in name for name in names):
        ways.append(({}, {option: "\n".join([*filter(None, [target.provider_options.get(option)]), *names])}))
    is_taken = BY_NAME_KEY in target.session_config or _BY_TAG_KEY in target.session_config
    if _has_key(version) and not is_taken and all(name and not _SYNTAX.search(name) for name in names):
        ways.append(({BY_NAME_KEY: f"cpu({', '.join(names)})"}, {}))
    return ways
