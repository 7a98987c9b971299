"""Run the manual's `sh` and `python` examples. Its `text` blocks need outside data or a cluster."""

import re
import runpy
import shlex
import sys

import pytest
from helpers import ROOT

from sparkridge.cli import main

PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```" in path.read_text()]


def run_command(words, monkeypatch):
    """In this process, which saves a JVM for each. Other tests cover spark-submit, make and pip themselves."""
    if words[0] == "sparkridge":
        main(words[1:])
    elif words[0] in ("spark-submit", "python"):
        script = next(i for i, word in enumerate(words) if word.endswith(".py"))
        monkeypatch.setattr(sys, "argv", words[script:])
        monkeypatch.setattr(sys, "path", sys.path.copy())
        runpy.run_path(str(ROOT / words[script]), run_name="__main__")
    else:
        assert words[:3] == ["pip", "install", "."] or f"\n{words[1]}:" in (ROOT / "Makefile").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, spark, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(code.replace('"pipeline"', f'"{tmp_path}/pipeline"'), {})  # The JVM has its own working folder.
            continue
        for words in (shlex.split(command, comments=True) for command in re.split(r"\n|&&", code.strip())):
            run_command(words, monkeypatch)
            assert "--out" not in words or (tmp_path / words[words.index("--out") + 1]).exists()


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
