"""`bisect-ort releases`: finds the release in which a failure starts, and whether a later one fixes it."""

import bisect
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from bisect_ort.commands.environments import Releases, version_key
from bisect_ort.commands.replay import Stored, replay
from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.progress import Listener
from bisect_ort.runtime.kinds import LIBRARY, WEB, find_python
from bisect_ort.runtime.providers import Successor, first_provider_in
from bisect_ort.settings.options import Options

Behaviour = Literal["fails", "fails differently", "passes", "not applicable"]
_FIXED_IN = "It is fixed in "
_TOO_NEW = re.compile(r"Unsupported model IR version|Opset \d+ is under development|official support for domain")


def search_releases(stored: Stored, options: Options, package: str | None, listener: Listener) -> tuple[int, str]:
    """Replays a repro on releases of ONNX Runtime, and returns the exit code and the text for the user.

    The code is 0 if the newest release passes, 1 if it fails, and 3 if it cannot run the repro.
    """
    if stored.manifest.runtime == WEB:
        raise BadInputError(
            "The repro is for onnxruntime-web, and `releases` tries Python packages. Install another release with npm, "
            "and give its folder to `bisect-ort replay --runtime`."
        )
    if stored.manifest.runtime == LIBRARY:
        listener.notice("The repro was recorded with a native library. These are the releases of a Python package.")
    provider = first_provider_in(options.ep or "")
    packages = [package] if package else list(provider.packages)
    if not packages:
        raise BadInputError(f"Name the package that brings {options.ep} with --package.")
    own = Releases(packages[0], packages[1:], find_python(options.runtime), provider)
    listener.phase("list releases")
    sources = {version: (own, version) for version in own.versions()}  # by the name that the user reads
    successor = None if package else provider.successor
    if successor:
        sources |= _later_releases(successor, max(map(version_key, sources)), find_python(options.runtime), listener)
    versions = list(sources)

    @functools.cache
    def behaviour_of(version: str) -> Behaviour:
        releases, number = sources[version]
        listener.phase(f"try {releases.package} {number}")
        python = releases.python_of(number)
        try:
            replayed = replay(stored, replace(options, runtime=python), Listener())
        except RuntimeUnusableError as error:
            listener.notice(f"{version}: not applicable: {error}")
            return "not applicable"
        behaviour: Behaviour = (
            "passes" if not replayed.failure else "fails" if replayed.verdict == "same" else "fails differently"
        )
        if replayed.failure and _TOO_NEW.search(replayed.failure.message):
            behaviour = "not applicable"
        listener.notice(f"{version}: {behaviour}")
        return behaviour

    findings = bisect_releases(versions, stored.manifest.onnxruntime, behaviour_of)
    code = {"passes": 0, "not applicable": 3}.get(behaviour_of(versions[-1]), 1)
    if successor and findings[-1].startswith(_FIXED_IN + successor.title):
        findings.append(
            f"That is a cure: {successor.package} has the same provider, and takes the place of {own.package}."
        )
    return code, "\n".join([f"{own.package}, {versions[0]} to {versions[-1]}", *findings])


def _later_releases(
    successor: Successor, last: tuple[int, ...], python: str, listener: Listener
) -> dict[str, tuple[Releases, str]]:
    """Returns the releases of the package that succeeds the provider's own, after the version `last`.

    They are keyed by the name that the user reads, which leaves out a fourth number: that is only a build date.
    """
    releases = Releases(successor.package, [], python)
    try:
        later = [version for version in releases.versions() if version_key(version)[:3] > last]
    except RuntimeUnusableError as error:
        listener.notice(f"{successor.title} is left out. {error}")
        return {}
    return {f"{successor.title} {'.'.join(version.split('.')[:3])}": (releases, version) for version in later}


def bisect_releases(versions: Sequence[str], recorded: str, behaviour_of: Callable[[str], Behaviour]) -> list[str]:
    """Finds the first and the last failing release around the recorded one, and returns sentences that say so."""

    def fails(position: int) -> bool:
        return behaviour_of(versions[position]) == "fails"

    last = len(versions) - 1
    near = min(last, bisect.bisect_left(versions, version_key(recorded), key=version_key))
    starts = sorted({near, max(0, near - 1), last, 0}, key=lambda position: abs(position - near))
    if (known := next(filter(fails, starts), None)) is None:
        return [f"The failure shows in none of {', '.join(versions[position] for position in sorted(starts))}."]
    first = 0 if fails(0) else bisect.bisect_left(range(known), True, 1, key=fails)
    if first == 0:
        start = f"It fails already in {versions[0]}, the oldest release that can be tried."
    elif (before := behaviour_of(versions[first - 1])) == "not applicable":
        start = f"It fails already in {versions[first]}; {versions[first - 1]} is not applicable."
    else:
        start = f"It starts in {versions[first]}; {versions[first - 1]} {before}."
    if fails(last):
        return [start, f"It is not fixed: the newest release, {versions[last]}, still fails."]
    after = bisect.bisect_left(range(last), True, known + 1, key=lambda position: not fails(position))
    lines = [start, f"The last release that fails this way is {versions[after - 1]}."]
    if (newest := behaviour_of(versions[last])) != "passes":
        return [*lines, f"No fix was found. The newest release, {versions[last]}: {newest}."]

    def passes(position: int) -> bool:
        return behaviour_of(versions[position]) == "passes"

    fixed = after if passes(after) else bisect.bisect_left(range(last), True, after, key=passes)
    return [*lines, f"{_FIXED_IN}{versions[fixed]}."]
