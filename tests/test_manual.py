"""The examples in the manual run as they are written."""

import json
import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

URL = "http://127.0.0.1:8000"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(
        re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )
    if URL in code and (language == "python" or code.startswith("curl"))
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_an_example_runs(embedded_server, language, code):
    interpreter = sys.executable if language == "python" else "bash"
    output = subprocess.check_output([interpreter, "-c", code.replace(URL, embedded_server)])
    assert output.strip() if language == "python" else "usage" in json.loads(output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
