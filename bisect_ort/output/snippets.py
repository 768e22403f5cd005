"""The code that makes the session of a workaround, in each language. It holds the user's own settings too."""

from dataclasses import dataclass
from typing import Any

from bisect_ort.output.templating import render
from bisect_ort.runtime.links import Link, Plugins, links_of
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import DISABLING_KEY, Target


@dataclass(frozen=True)
class Snippet:
    """Code to paste, and what is known of it. There is no code where a language cannot state the settings."""

    language: str
    code: str | None
    remark: str


def python_code(target: Target, plugins: Plugins) -> str:
    """Statements that read `model_path` and set `session`."""
    return render("workaround.py", target=target, links=links_of(target, plugins)).strip()


def snippets_for(target: Target, plugins: Plugins) -> list[Snippet]:
    links = links_of(target, plugins)
    return [
        Snippet("Python", python_code(target, plugins), "these settings were run on the whole model"),
        _native("C++", "cpp", target, links),
        _native("C#", "cs", target, links),
        _javascript(target, links),
    ]


def _config_of(target: Target) -> dict[str, str]:
    """Only Python has an argument for the optimizers to disable. Commas would silently disable nothing."""
    disabling = {DISABLING_KEY: ";".join(target.disabled_optimizers)} if target.disabled_optimizers else {}
    return {**target.session_config, **disabling}


def _not_run(target: Target) -> str:
    return "not run; disabling optimizers needs 1.18" if target.disabled_optimizers else "not run"


def _native(language: str, suffix: str, target: Target, links: list[Link]) -> Snippet:
    for link in links:
        if not (link.provider == CPU or link.is_plugin or link.facts.native_name or link.facts.native_options_class):
            return Snippet(language, None, f"bisect-ort does not know how it adds the {link.facts.title} provider")
    code = render(f"workaround.{suffix}", target=target, links=links, config=_config_of(target))
    return Snippet(language, code.strip(), _not_run(target))


def _javascript(target: Target, links: list[Link]) -> Snippet:
    if lacking := _lacking_in_node(target, links):
        return Snippet("JavaScript", None, f"onnxruntime-node has no way to set {lacking}")
    code = render("workaround.js", target=target, providers=list(map(_for_node, links)), config=_config_of(target))
    takes_first_gpu = target.facts.device_numbering == "DXGI" and "device_id" not in links[0].options
    gpu = "; it takes GPU 0, and Python the fastest" if takes_first_gpu else ""
    return Snippet("JavaScript", code.strip(), _not_run(target) + gpu)


def _lacking_in_node(target: Target, links: list[Link]) -> str | None:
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
