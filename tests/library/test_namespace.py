"""The public namespace equals the names that the manual documents."""

import re
from pathlib import Path

import pytest

import napari_texseg as ts

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES if page.name != "architecture.md")
CODE = "\n".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))


@pytest.mark.parametrize("namespace", [ts, ts.io], ids=["ts", "ts.io"])
def test_every_export_is_documented(namespace):
    assert set(namespace.__all__) - set(re.findall(r"\w+", CODE)) == set()


@pytest.mark.parametrize(("namespace", "prefix"), [(ts, "ts"), (ts.io, "io")], ids=["ts", "ts.io"])
def test_every_documented_name_is_exported(namespace, prefix):
    documented_names = set(re.findall(rf"\b{prefix}\.(\w+)", CODE))
    assert documented_names
    assert documented_names - set(namespace.__all__) == set()


@pytest.mark.parametrize("public_class", [ts.Study, ts.TextureModel])
def test_every_public_method_is_documented(public_class):
    members = {name: getattr(public_class, name) for name in dir(public_class)}
    methods = {name for name, member in members.items() if callable(member) and name[0] != "_"}
    assert methods - set(re.findall(r"\w+", CODE)) == set()
