"""The examples in the README, the docs and the docstrings all run.

In Markdown, `sh` and `python` blocks run in order, and a `text` block must be what the block before
it printed. A block under a line such as "`a.csv`:" is that file. `bash` blocks need more than this
machine, and do not run.
"""

import doctest
import inspect
import re
import shutil
import warnings
from pathlib import Path

import pytest

import calframe as cf
from calframe.metrics.catalogue import CATALOGUE
from tests.reference import PUBLIC, reference
from tests.rows import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:`(?P<file>[\w.]+)`:\n\n)?```(?P<kind>\w+)\n(?P<body>.*?)```", re.S)


@pytest.fixture(autouse=True)
def _samples(_in_scratch_folder):
    shutil.copytree(ROOT / "data", "data")
    Path("docs").mkdir()


@pytest.mark.slow
@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, run, capsys):
    text, printed, names = page.read_text(), "", {}
    for block in BLOCK.finditer(text):
        if block["file"]:
            Path(block["file"]).write_text(block["body"])
        elif block["kind"] == "text":
            assert printed == block["body"]
        elif block["kind"] == "python":
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", cf.CalframeWarning)
                exec(block["body"], names)
            printed = capsys.readouterr().out
        elif block["kind"] == "sh":
            for line in block["body"].replace("\\\n", "").splitlines():
                command, _, remark = line.removeprefix("calframe ").partition("  # ")
                result = run(command)
                assert result.code == int(remark.removeprefix("exits ") if "exits" in remark else 0), result.err
                printed = result.err if result.code == 2 else result.out
    for link, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_function_has_an_example_that_runs(name):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example)
    assert result.failed == 0
    assert result.attempted > 1


def test_the_docs_list_every_metric_call_and_page():
    metrics, calls, readme = ((ROOT / name).read_text() for name in ("docs/metrics.md", "docs/python.md", "README.md"))
    assert [name for name in CATALOGUE if not re.search(rf"^\| [^|]*`{name}`", metrics, re.M)] == []
    assert [name for name in cf.__all__ if not re.search(rf"`(cf\.)?{name}\b", calls)] == []
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_reference_is_made_from_todays_docstrings():
    assert (ROOT / "docs/api.md").read_text() == reference()
