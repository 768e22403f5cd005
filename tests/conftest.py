import json
import logging
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from bisect_ort.commands.environments import Releases
from bisect_ort.runtime import pacing
from proving import open_workshop

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A background job ignores Ctrl-C and hands that on to what it starts, where the tests of Ctrl-C would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test sees the user's cache, settings or CI summary."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("bisect_ort"), "propagate", True)  # for caplog, after an earlier run
    monkeypatch.setenv("BISECT_ORT_CACHE", str(tmp_path / ".cache"))
    for name in ("GITHUB_STEP_SUMMARY", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))


@pytest.fixture(autouse=True)
def rewrite_errors():
    """The search passes over a rewrite that raises, and a test must not. One that expects errors empties this list."""
    errors, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: errors.append(record.getMessage())
    logger = logging.getLogger("bisect_ort.rewrites")
    logger.addHandler(handler)
    yield errors
    logger.removeHandler(handler)
    assert not errors, "\n".join(dict.fromkeys(errors))


@pytest.fixture
def gpu_double(tmp_path, monkeypatch):
    """Makes `dml` a provider that misbehaves as told, in every process that is started from here on."""

    def install(**behaviour):
        state = tmp_path / ".double"
        state.mkdir(exist_ok=True)
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("doubles")), prepend=os.pathsep)
        monkeypatch.setenv("GPU_DOUBLE", json.dumps({"state": str(state), **behaviour}))
        monkeypatch.setattr(pacing, "WINDOW_SECONDS", behaviour.get("window", 0.01))
        return state

    return install


@pytest.fixture
def environment_with(own_folders, tmp_path_factory, monkeypatch):
    """Installs a release of a package, and others beside it, once for all tests. Gives that interpreter."""
    monkeypatch.setenv("BISECT_ORT_CACHE", str(tmp_path_factory.getbasetemp() / "releases"))
    return lambda package, version, *others: Releases(package, list(others), sys.executable).python_of(version)


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    with open_workshop(tmp_path_factory.mktemp("workshop")) as opened:
        yield opened
