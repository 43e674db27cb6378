import doctest
import importlib

import pytest
from support.needs import ROOT

WITH_EXAMPLES = sorted(
    ".".join(("detmon", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__")
    for folder in ("jobs", "monitors")
    for path in (ROOT / folder).rglob("*.py")
    if "    >>> " in path.read_text(encoding="utf-8")
)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_in_docstrings(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted
    assert not failed
