"""Text from a model stays text, and the page renders."""

import ast
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

import build_samples
from bisect_ort.graph.walk import rename_values
from helpers import SAMPLES, reduce, run_attachment

MARKUP = '<script>alert(1)</script>\n::error::x\n```\n"]) --> @someone [a](b) \x1b[2J \'\'\'""" ##vso[task] {{7*7}}'


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.attributes = set(), set()
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.names.add(tag)
        self.attributes.update(name for name, _ in attributes)


@pytest.mark.slow
def test_markup_in_names_stays_text_everywhere():
    model = build_samples.layer_norm_fusion(1)
    rename_values(model.graph, lambda name: name + MARKUP)
    for node in model.graph.node:
        node.name += MARKUP
    summary = reduce(model).summary
    assert "\x1b" not in summary
    assert "##vso[" not in summary
    assert not re.search(r"^\s*::", summary, re.M)

    page = Path("out/report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert "svg" in Tags(page).names
    assert Tags(page).names.isdisjoint({"script", "a", "img", "link"})
    assert Tags(page).attributes.isdisjoint({"src", "href"})

    issue = Path("out/issue.md").read_text("utf-8")
    prose = re.sub(r"(?ms)^(`{3,})\w+\n.*?^\1$|`[\w./ ]+`", "", issue)
    assert not re.search(r"(?<!\\)[<\[`]|@someone|\x1b", prose)

    constants = {
        node.value
        for node in ast.walk(ast.parse(Path("out/repro/repro.py").read_text()))
        if isinstance(node, ast.Constant)
    }
    assert "X" + MARKUP in constants
    assert run_attachment()[0] == 1


@pytest.mark.extended
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_in_chromium(scheme, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    reduce(SAMPLES / "wrong_matvec.onnx")
    measure = """<script>const all = query => [...document.querySelectorAll(query)];
        const box = element => element.getBoundingClientRect(), boxes = all(".graph rect").map(box);
        document.title = JSON.stringify({
            background: getComputedStyle(document.body).backgroundColor,
            headings: all("h2, h3").map(heading => heading.textContent),
            counts: [".node", ".neighbour", ".chart", "circle"].map(query => all(query).length),
            spills: all(".graph text").filter(t => box(t).width > box(t.parentNode.querySelector("rect")).width).length,
            overlaps: boxes.filter((a, i) => boxes.slice(0, i).some(b =>
                a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)).length,
        })</script>"""
    page = re.sub("<meta http-equiv.*", "", Path("out/report.html").read_text("utf-8"))  # it forbids scripts
    Path("measured.html").write_text(page + measure, "utf-8")
    flags = ["--headless", "--no-first-run", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += [f"--disable-{what}" for what in ("gpu", "quic", "background-networking", "component-update", "sync")]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox refuses to run as root
        flags.append("--no-sandbox")
    flags.append(f"--blink-settings=preferredColorScheme={int(scheme == 'light')}")
    dom = subprocess.run(
        [browser, *flags, "--dump-dom", (tmp_path / "measured.html").as_uri()], capture_output=True, timeout=120
    )
    seen = json.loads(re.search("<title>(.*?)</title>", dom.stdout.decode())[1])
    assert seen["background"] == {"light": "rgb(255, 255, 255)", "dark": "rgb(20, 23, 28)"}[scheme]
    assert seen["headings"][:3] == ["A fix to try", "Workaround", "Fault: A wrong result, reduced from 86 nodes to 2."]
    assert seen["headings"][3:] == ["The trigger", "The failing nodes", "Measurements", "Experiments", "Environment"]
    assert (seen["counts"], seen["spills"], seen["overlaps"]) == ([2, 2, 3, 6 + 5], 0, 0)  # outputs + parts
