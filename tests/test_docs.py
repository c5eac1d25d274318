"""The documentation's examples run, and it names every option."""

import re
import sys

import pytest
from stage import ROOT

pytestmark = pytest.mark.anywhere
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {
    f"{page.name}-{at}": code
    for page in PAGES
    for at, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(stage, name):
    (stage.folder / "example.py").write_text(EXAMPLES[name])
    result = stage.run([sys.executable, stage.folder / "example.py"])
    assert (result.returncode, result.stderr) == (0, "")


def test_the_demo_runs(stage):
    result = stage.run([sys.executable, ROOT / "examples" / "demo.py"])
    assert (
        result.returncode == 0 and "[orphan]" in result.stdout and "(ignores-term): killed" in result.stdout
    )


@pytest.mark.parametrize("command", ["sweep", "stop", "run", "tree"])
def test_every_option_is_documented(stage, command):
    page = (ROOT / "docs" / "reference" / ("sweep.md" if command == "sweep" else "runs.md")).read_text()
    options = set(re.findall(r"--[a-z-]+", stage.reaper(command, "--help").stdout.partition("examples:")[0]))
    assert options - set(re.findall(r"--[a-z-]+", page)) == {"--help"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / path).exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_each_hazard_names_a_test_that_exists():
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    promises = (ROOT / "docs" / "guarantees.md").read_text().partition("\n## Poor nodes")[0]
    hazards = [row for row in promises.splitlines() if re.match(r"\| (?!hazard )", row)]
    assert len(hazards) > 30
    for row in hazards:
        names = re.findall(r"`(test_\w+)`", row)
        assert names and all(f"def {name}(" in sources for name in names), row
