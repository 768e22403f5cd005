"""Reads and writes `known-faults.json`: the files that come with the tool, and those of a team's own surveys."""

import functools
import json
import re
import zipfile
from pathlib import Path

import msgspec

from bisect_ort import known
from bisect_ort.errors import BadInputError
from bisect_ort.known.conditions import read_condition
from bisect_ort.known.records import KNOWN_FAULTS_VERSION, Catalog
from bisect_ort.report.archives import unpacked
from bisect_ort.report.records import read_record
from bisect_ort.runtime.providers import provider_named
from bisect_ort.runtime.web.bundles import has_own_kernels
from bisect_ort.settings.options import Options

KNOWN_FAULTS = "known-faults.json"
SHIPPED = Path(known.__file__).with_name("data")
MOST_NODES_OF_A_FORM = 30
_LONGEST_LINE = 120
_INNERMOST = re.compile(r"""[\[{]\n(?:\s*(?:"(?:[^"\\]|\\.)*"|[^\[\]{}"\s]|\[\]))*+\s*[\]}]""")


def shipped_file(provider: str, *, has_web_kernels: bool) -> Path:
    return SHIPPED / f"{provider}{'-web' * has_web_kernels}.json"


def providers_with_known_faults() -> list[str]:
    return sorted({path.stem.removesuffix("-web") for path in SHIPPED.glob("*.json")})


def has_web_kernels(provider: str, options: Options) -> bool:
    return provider_named(provider).name == "webgpu" and has_own_kernels(str(options.runtime or ""))


def catalogs_for(provider: str, options: Options) -> list[Catalog]:
    """Returns what is known of a provider in the runtime of these settings. The team's own surveys come first."""
    if options.no_known_faults:
        return []
    name, is_web = provider_named(provider).name, has_web_kernels(provider, options)
    own = [read_catalog(Path(each)) for each in options.known_faults]
    shipped = [_shipped(path) for path in SHIPPED.iterdir() if path == shipped_file(name, has_web_kernels=is_web)]
    return [each for each in (*own, *shipped) if (each.provider, each.has_web_kernels) == (name, is_web)]


def catalog_file(given: Path) -> Path:
    """Returns a file of known faults, or the one in a survey's folder."""
    path = given / KNOWN_FAULTS if given.is_dir() else given
    if not path.is_file():
        raise BadInputError(
            f"{path} does not exist. --known-faults takes the --out folder of `bisect-ort survey`, or a kit's answer."
        )
    return path


def read_catalog(given: Path) -> Catalog:
    """Reads and checks the known faults in a file, in a survey's folder, or in the answer of a kit."""
    if zipfile.is_zipfile(path := catalog_file(given)):
        with unpacked(path, KNOWN_FAULTS, "", "Give the file that a kit has written.") as folder:
            return read_catalog(folder)
    catalog = read_record(path, Catalog, KNOWN_FAULTS_VERSION)
    try:
        for form in (*catalog.fallbacks, *(form for fault in catalog.faults for form in fault.forms)):
            if not 0 < len(form.nodes) <= MOST_NODES_OF_A_FORM:
                raise ValueError(f"a form must have from 1 to {MOST_NODES_OF_A_FORM} nodes")
            for text in (text for node in form.nodes for text in node.when):
                read_condition(text)
    except ValueError as error:
        raise BadInputError(f"{path} is damaged, or of a later release: {error}.") from error
    return msgspec.structs.replace(catalog, provider=provider_named(catalog.provider).name)


_shipped = functools.cache(read_catalog)


def as_text(catalog: Catalog) -> str:
    """Returns the file's text. A list or a table that holds no other stands on one line if it fits there."""

    def on_one_line(block: re.Match[str]) -> str:
        line = json.dumps(json.loads(block[0]))
        indent = block.start() - block.string.rfind("\n", 0, block.start())
        return line if indent + len(line) <= _LONGEST_LINE else block[0]

    return _INNERMOST.sub(on_one_line, json.dumps(msgspec.to_builtins(catalog), indent=1)) + "\n"
