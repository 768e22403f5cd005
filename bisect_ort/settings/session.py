"""Turns the settings into the runtimes and the target that they describe."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.progress import Listener
from bisect_ort.runtime.confinement import addresses_in, confined, without_addresses
from bisect_ort.runtime.kinds import WEB, find_runtime
from bisect_ort.runtime.links import links_of
from bisect_ort.runtime.protocol import Capabilities, RuntimeInfo
from bisect_ort.runtime.providers import CPU, choose_provider, provider_named
from bisect_ort.runtime.runtimes import Runtimes
from bisect_ort.runtime.scheduler import Scheduler
from bisect_ort.runtime.target import Target
from bisect_ort.settings.options import Options, PathLike


def runtimes_for(options: Options, scratch: Path, listener: Listener) -> Runtimes:
    """Finds the runtimes that the settings name. No process is started yet."""
    library = []
    if options.ep_library:
        path, wanted = _library(options.ep_library, "plugin"), _names_in(options.ep)
        # Some libraries call their provider by the name that they are registered under.
        library = [provider_named(wanted[0] if wanted else Path(path).stem.rpartition("_")[2]).full_name, path]
    runtime = replace(find_runtime(options.runtime), plugin=tuple(library))
    if runtime.kind == WEB and options.browser:
        runtime = replace(runtime, browser=os.fspath(options.browser))
    elif options.browser and not options.target_name:
        listener.notice("--browser is left out, since --runtime does not name onnxruntime-web.")
    return Runtimes(scratch, runtime, options.reference, options.reference_python, listener.notice)


class KeptRuntimes:
    """Keeps workers from one model or target to the next, for as long as those need the same runtimes."""

    def __init__(self, scratch: Path, scheduler: Scheduler) -> None:
        self._scratch, self._scheduler = scratch, scheduler
        self._kept: dict[object, Runtimes] = {}

    def runtimes_for(self, options: Options, listener: Listener) -> Runtimes:
        if (needs := _needs_of(options)) not in self._kept:
            self._kept[needs] = runtimes_for(options, self._scratch, listener)
            self._kept[needs].scheduler = self._scheduler
        return self._kept[needs]

    @contextlib.contextmanager
    def lent(self, options: Options, listener: Listener) -> Iterator[Runtimes]:
        """Gives the runtimes for one model's run, and then ends the workers in which something has failed."""
        runtimes = self.runtimes_for(options, listener)
        try:
            yield runtimes
        finally:
            runtimes.end_model()

    def keep_only(self, wanted: Iterable[Options]) -> None:
        """Ends the workers that none of these settings needs."""
        for needs in self._kept.keys() - set(map(_needs_of, wanted)):
            self._kept.pop(needs).close()

    def close(self) -> None:
        self.keep_only([])


@contextlib.contextmanager
def kept_in_a_temporary_folder() -> Iterator[KeptRuntimes]:
    """Gives workers for several models. None is started until a model needs one."""
    with (
        tempfile.TemporaryDirectory(prefix="bisect-ort-", ignore_cleanup_errors=True) as scratch,
        contextlib.closing(KeptRuntimes(Path(scratch), Scheduler())) as kept,
    ):
        yield kept


def _needs_of(options: Options) -> object:
    plugin = options.ep_library and (options.ep_library, options.ep)
    return options.runtime, options.browser, options.reference, options.reference_python, plugin


def choose_target(options: Options, runtimes: Runtimes, listener: Listener) -> Target:
    """Returns the target that the settings describe, and refuses one that the runtime cannot run."""
    info = runtimes.target.info()
    provider, *followers = _choose_chain(options, info)
    for key in addresses_in({**options.provider_options, **options.session_config}):
        listener.notice(f"The setting {key} is left out: an address means nothing in another process.")
    target = Target(
        provider,
        {**without_addresses(options.provider_options), **_device_option(options, provider, info, listener)},
        without_addresses(options.session_config),
        options.optimization_level,
        tuple(options.disabled_optimizers),
        dict(options.free_dimensions),
        tuple(_library(library, "custom-op") for library in options.custom_ops),
        tuple(followers),
        _library(options.ep_library, "plugin") if options.ep_library else None,
        runtime=runtimes.target.runtime,
    )
    if not options.test:
        _require_capabilities(options, target, info.capabilities)
    links = links_of(target, info.plugins)  # refuses a device that is no number
    for link in (link for link in links if link.is_plugin):
        for key in link.options.keys() & link.facts.not_for_a_plugin.keys():
            advice = link.facts.not_for_a_plugin[key]
            raise BadInputError(f"{link.facts.title} is a plugin here, and as one it does not take {key}. {advice}")
    if confined(target, str) != target:
        listener.notice("Trials keep no cache, and write into a folder of their own whatever these settings name.")
    for key in target.options_of(provider):
        if ":" in key and (other := provider_named(key.partition(":")[0])).packages:
            listener.notice(f"--ep does not name {other.title}, so the option {key} goes to {provider} as it is.")
    return replace(target, plugins=tuple(link.provider for link in links if link.is_plugin))


def _require_capabilities(options: Options, target: Target, can: Capabilities) -> None:
    """Refuses what the runtime's worker cannot do. Without this, something else would be tested than was asked."""
    changes = target.changes_from(Target(target.provider, followers=target.followers))
    if not can.settings and (changes or target.custom_ops):
        given = "; ".join(changes) or "--custom-ops"
        raise BadInputError(f"This runtime takes no session settings, so it cannot be run with {given}.")
    for flag, is_lacking, what in (
        ("--original", options.original is not None and not can.outputs, "returns no outputs"),
        ("--original", options.original is not None and not can.settings, "cannot switch its optimizers off"),
        ("--no-cpu-fallback", options.no_cpu_fallback and not can.log, "does not show where it puts nodes"),
        ("--custom-ops", bool(target.custom_ops) and not can.native_code, "loads no native library"),
        ("Graph capture", target.captures_graph and not can.replays, "is not given buffers on the device"),
        ("--threads", options.threads > 1 and not can.threads, "has only one thread"),
        ("--threads", options.threads > 1 and target.captures_graph, "replays a captured graph on one set of buffers"),
        ("--split", options.split and not can.stages, "cannot run a model in stages"),
    ):
        if is_lacking:
            raise BadInputError(f"{flag} cannot be used here, since this runtime {what}.")


def _library(path: PathLike, kind: str) -> str:
    if not Path(path).is_file():
        raise BadInputError(f"The {kind} library {path} does not exist.")
    return str(Path(path).absolute())


def _names_in(chain: str | None) -> list[str]:
    return [] if chain is None else [name.strip() for name in chain.split(",")]


def _choose_chain(options: Options, info: RuntimeInfo) -> list[str]:
    names = _names_in(options.ep)
    if "wasm" in map(str.lower, names) and not info.browser:
        raise BadInputError("wasm is the CPU provider of onnxruntime-web. Give that package's folder as the runtime.")
    first, others = names[0] if names else None, names[1:]
    chain = [_provider_of_library(options, first, info) if options.ep_library else _choose(first, info)]
    chain += [_choose(name, info) for name in others]
    if CPU in chain[:-1] or len(set(chain)) < len(chain):
        raise BadInputError(f"--ep {options.ep}: name each provider once, and cpu last, since it takes every node.")
    return chain[:-1] if others and chain[-1] == CPU else chain


def _choose(wanted: str | None, info: RuntimeInfo) -> str:
    try:
        return choose_provider(
            info.default_provider if wanted is None else wanted, info.providers, info.version, info.packages
        )
    except RuntimeUnusableError as error:
        if info.file:  # the advice on packages is for Python
            raise RuntimeUnusableError(
                f"{info.file} of ONNX Runtime {info.version} has no provider {wanted!r}; "
                f"it has {', '.join(info.providers)}."
            ) from None
        broken = "".join(f"\nA plugin that is installed does not load: {each}" for each in info.broken_plugins)
        raise RuntimeUnusableError(f"{error}{broken}") from None


def _provider_of_library(options: Options, wanted: str | None, info: RuntimeInfo) -> str:
    if not info.capabilities.native_code:
        raise BadInputError("--ep-library cannot be used here, since this runtime loads no native library.")
    if not info.library_providers:
        problem = info.library_problem or "it finds no device here"
        raise RuntimeUnusableError(f"The plugin library {options.ep_library} cannot be used: {problem}")
    for provider in info.library_providers:
        if wanted is None or provider_named(provider).name == provider_named(wanted).name:
            return provider
    raise BadInputError(f"{options.ep_library} brings {', '.join(info.library_providers)}, and not {wanted!r}.")


def _device_option(options: Options, provider: str, info: RuntimeInfo, listener: Listener) -> dict[str, str]:
    """Returns --device-id as a provider option. A provider without one is refused, or it would test another device."""
    facts = provider_named(provider)
    if options.device_id is None:
        return {}
    if provider == CPU:  # one settings file often serves machines with and without a GPU
        listener.notice("The CPU provider has no devices to choose from, so --device-id is left out.")
        return {}
    if not (facts.device_numbering or options.ep_library or provider in info.plugins):
        raise BadInputError(f"The {facts.title} provider takes no --device-id. {facts.device_advice}")
    return {"device_id": str(options.device_id)}
