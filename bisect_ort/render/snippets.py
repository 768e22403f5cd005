"""The code that makes the session of a workaround, in each language. It holds the user's own settings too."""

from dataclasses import dataclass, replace
from typing import Any

from bisect_ort.render.templating import render
from bisect_ort.runtime.confinement import confined
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.kinds import LIBRARY, WEB
from bisect_ort.runtime.links import Link, Plugins, links_of
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import DISABLING_KEY, Target
from bisect_ort.runtime.web.bundles import module_of
from bisect_ort.runtime.web.options import session_options
from bisect_ort.units import release_of

Release = tuple[int, ...]  # empty for any
_FIRST_WITH_DISABLING_KEY, _FIRST_WITH_LAYOUT_LEVEL, _FIRST_WITH_PLUGINS = (1, 18), (1, 23), (1, 23)
# onnxruntime-node passes over an option that it does not know yet, without a word.
_FIRST_IN_NODE = {"extra": (1, 21), "backendPath": (1, 21), "backendType": (1, 22), "forceCpuNodeNames": (1, 24)}
FENCES = {LIBRARY: "cpp", WEB: "js"}  # the language of a runtime's first snippet in Markdown, if that is not Python
_NOT_RUN = "not run"
_TAKES_FIRST_GPU = "it takes GPU 0, and Python the fastest"


@dataclass(frozen=True)
class Snippet:
    """Code to paste, and what is known of it. There is no code where a language cannot state the settings."""

    language: str
    code: str | None
    remark: str


def python_code(target: Target, plugins: Plugins) -> str:
    """Returns statements that read `model_path` and set `session`."""
    return render("workaround.py", target=target, links=links_of(target, plugins)).strip()


class _InScratch(str):
    """A path in a script's temporary folder. As code, it is the expression that gives that path."""

    def __repr__(self) -> str:
        return f"os.path.join(scratch.name, {str(self)!a})"


def for_a_script(target: Target, plugins: Plugins) -> dict[str, Any]:
    """Returns what `session.py.jinja` needs. A script writes no more into the user's folders than a trial does."""
    own = confined(target, _InScratch)
    needs_scratch = any(
        isinstance(each, _InScratch) for each in (*own.session_config.values(), *own.provider_options.values())
    )
    return {"target": own, "links": links_of(own, plugins), "needs_scratch": needs_scratch}


def snippets_for(target: Target, environment: Environment) -> list[Snippet]:
    """Returns the code in each language, for the release that was tested. The first is that of the tested runtime."""
    links, release = links_of(target, environment.plugins), release_of(environment.onnxruntime)
    if environment.runtime == WEB:
        code = render("workaround.web.js", module=module_of(environment.file), options=session_options(target))
        return [Snippet("JavaScript", code.strip(), "these options were run on the whole model, in the browser")]
    was_run = "these settings were run on the whole model"
    python = Snippet("Python", python_code(target, environment.plugins), was_run)
    cpp, *others = (
        _native("C++", "cpp", target, links, release),
        _native("C#", "cs", target, links, release),
        _javascript(target, links),
    )
    if environment.runtime == LIBRARY and cpp.code:
        remark = cpp.remark.replace(_NOT_RUN, f"{was_run}, through the C API")
        return [replace(cpp, remark=remark), *others, replace(python, remark=_NOT_RUN)]
    return [python, cpp, *others]


def _needed_in_any_language(target: Target) -> list[Release]:
    return [
        _FIRST_WITH_DISABLING_KEY if DISABLING_KEY in target.config_with_disabled_optimizers else (),
        _FIRST_WITH_LAYOUT_LEVEL if target.optimization_level == "layout" else (),
    ]


def _remark(needed: Release, *, takes_first_gpu: bool) -> str:
    release = f"needs {'.'.join(map(str, needed))} or later" if needed else None
    return "; ".join(filter(None, [_NOT_RUN, release, _TAKES_FIRST_GPU if takes_first_gpu else None]))


def _native(language: str, suffix: str, target: Target, links: list[Link], tested: Release) -> Snippet:
    for link in links:
        if not (link.provider == CPU or link.is_plugin or link.facts.native_name or link.facts.native_options_class):
            return Snippet(language, None, f"bisect-ort does not know how it adds the {link.facts.title} provider")
    by_number = [link for link in links if _is_added_by_number(link, language, tested)]
    firsts = [
        _FIRST_WITH_PLUGINS if link.is_plugin else link.facts.first_by_native_name.get(language, ())
        for link in links
        if link not in by_number
    ]
    needed = max([*_needed_in_any_language(target), *firsts])
    settings = {
        "target": target,
        "links": links,
        "config": target.config_with_disabled_optimizers,
        "by_number": by_number,
    }
    code = render(f"workaround.{suffix}", needed=needed, **settings)
    takes_first_gpu = any("device_id" not in link.options for link in by_number)
    return Snippet(language, code.strip(), _remark(needed, takes_first_gpu=takes_first_gpu))


def _is_added_by_number(link: Link, language: str, tested: Release) -> bool:
    """Whether the code must add DirectML by the number of a GPU, as C# had to before it took the name."""
    is_too_old = tested < link.facts.first_by_native_name.get(language, ())
    has_only_a_number = link.options.keys() <= {"device_id"} and link.options.get("device_id", "0").isdecimal()
    return link.facts.native_name == "DML" and not link.is_plugin and is_too_old and has_only_a_number


def _javascript(target: Target, links: list[Link]) -> Snippet:
    if lacking := _lacking_in_node(target, links):
        return Snippet("JavaScript", None, f"onnxruntime-node has no way to set {lacking}")
    providers, config = list(map(_for_node, links)), target.config_with_disabled_optimizers
    used = [*(key for provider in providers for key in provider), *["extra"] * bool(config)]
    needed = max([*_needed_in_any_language(target), *(_FIRST_IN_NODE.get(key, ()) for key in used)])
    code = render("workaround.js", target=target, providers=providers, config=config, needed=needed)
    takes_first_gpu = target.facts.device_numbering == "DXGI" and "device_id" not in links[0].options
    return Snippet("JavaScript", code.strip(), _remark(needed, takes_first_gpu=takes_first_gpu))


def _lacking_in_node(target: Target, links: list[Link]) -> str | None:
    if target.has_lock:
        return "a lock between its worker threads, so run all sessions in one of them"
    if target.custom_ops or target.free_dimensions:
        return "a custom-op library" if target.custom_ops else "a free-dimension override"
    for link in links:
        if link.facts.node_options is None or link.library or link.device:
            return f"the {link.facts.title} provider{' in this way' if link.is_plugin else ''}"
        for key, value in link.options.items():
            if key not in link.facts.node_options or (key == "device_id" and not value.isdecimal()):
                return f"the provider option {key}"
    return None


def _for_node(link: Link) -> dict[str, Any]:
    def typed(key: str, value: str) -> Any:
        return int(value) if key == "device_id" else value.split("\n") if key == link.facts.cpu_nodes_option else value

    names = link.facts.node_options or {}
    return {"name": link.facts.name, **{names[key]: typed(key, value) for key, value in link.options.items()}}
