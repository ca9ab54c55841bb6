"""Runs the code in the README and the docs.

A page's `python` blocks make one program, which must print the page's `text` blocks. A block
whose first line is a comment with a file name, such as `// scale.c`, is saved under that name.
"""

import re
from pathlib import Path

import pytest

import symgraph as sg

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_code_on_a_page_prints_what_the_page_says(page, device, tmp_path, run_python):
    for block in blocks(page, "cpp"):
        if named := re.match(r"// (\w+\.\w+)\n", block):
            (tmp_path / named[1]).write_text(block)
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    printed = run_python("page.py", cwd=tmp_path, SYMGRAPH_DEVICE=device)
    assert re.sub(r"page\.py:\d+", "model.py:12", printed) == "".join(blocks(page, "text"))


def test_links_between_pages_lead_somewhere():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([^:#)]+)[#)]", p.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_reference_names_everything_public():
    prose = re.sub(r"```.*?```", "", (ROOT / "docs/reference.md").read_text(), flags=re.S)
    words = set(re.findall(r"\w+", " ".join(re.findall("`[^`]+`", prose))))
    public = [*sg.__all__, *sg.nn.__all__, *sg.optim.__all__, *sg.data.__all__]
    public += sg.distributed.__all__
    assert [name for name in public if name not in words] == []
