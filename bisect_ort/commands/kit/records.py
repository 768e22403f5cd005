"""The two formats of a kit: `kit.json`, which goes to the customer, and `answer.json`, which comes back."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bisect_ort.commands.travelling import model_files
from bisect_ort.report.schema import Report
from bisect_ort.runtime.environment import Gpu
from bisect_ort.version import VERSION

KIT, KIT_VERSION = "kit.json", 1
ANSWER, ANSWER_VERSION = "answer.json", 1
ANSWER_FILE = "send-this-back.zip"
WHAT_AN_ANSWER_HOLDS = (
    "the versions of your graphics cards, their drivers and Windows, the results, and small pieces of the models that "
    "fail. It holds no user name, computer name or path"
)


@dataclass(frozen=True)
class PackedModel:
    name: str  # tells it from the kit's other models, and is a plain folder name
    file: str  # relative to the kit
    digest: str
    settings: dict[str, Any]  # as in a settings file, with paths relative to the kit


@dataclass(frozen=True, kw_only=True)
class Kit:
    """The content of `kit.json`."""

    version: int = KIT_VERSION
    identity: str  # random, so that two kits never share a temporary folder
    max_seconds: float
    models: list[PackedModel]
    files: dict[str, int]  # the size of each


@dataclass(frozen=True)
class Examined:
    """Where the results of one model on one GPU lie, on the customer's machine."""

    gpu: int | None
    folder: Path | None  # its results may be unfinished or absent
    problem: str | None

    @property
    def reported_in(self) -> Path | None:
        return self.folder if self.folder and (self.folder / "report.json").exists() else None


@dataclass(frozen=True)
class AnsweredReport:
    """One `report.json`, with the folders in the answer that hold the data of its repro and its twin."""

    report: Report
    repro: int | None = None  # the N of `cases/N`. None if there is no repro, or it was too large to send.
    twin: int | None = None


@dataclass(frozen=True)
class OnGpu:
    """What has come of one model on one GPU."""

    gpu: int | None  # its number, or None if the provider chose
    reports: list[AnsweredReport] = field(default_factory=list)  # one for each fault, or one for a model with none
    problem: str | None = None  # why there is no verdict, or only a part of one
    fixed_digest: str | None = None  # of the model that was verified, if the first report has a fix


@dataclass(frozen=True)
class AnsweredModel:
    name: str
    file_name: str
    digest: str
    results: list[OnGpu]


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The content of `answer.json`."""

    version: int = ANSWER_VERSION
    tool_version: str = VERSION
    system: str
    gpus: list[Gpu]
    models: list[AnsweredModel]


def digest_of(model: Path) -> str:
    """Hashes the bytes of a model and of its external data. What the model's file is called does not count."""
    whole = hashlib.sha256()
    for path in model_files(model, "").values():
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def in_minutes(seconds: float) -> str:
    minutes = int(-(-seconds // 60))
    return "a minute" if minutes == 1 else f"{minutes:,} minutes"
