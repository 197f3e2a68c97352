"""The Python blocks of a page run in order, and each prints the text block that follows it, or nothing."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("automatic", "debugging", "scheduling", "propagation", "printouts", "running")),
]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore:no GPU is available")
@pytest.mark.parametrize("page", PAGES)
def test_the_code_of_a_page_prints_what_it_shows(page, capsys):
    blocks, names = BLOCK.findall((ROOT / page).read_text()), {}
    assert blocks
    for code, shown in blocks:
        exec(compile(code, "example.py", "exec"), names)
        assert capsys.readouterr().out == shown


def test_every_link_leads_to_a_file():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
