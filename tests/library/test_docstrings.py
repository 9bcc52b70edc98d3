"""Each public callable has a numpydoc docstring with an executable example."""

import annotationlib
import ast
import doctest
import inspect
import textwrap

import numpy as np
import pytest

import napari_texseg as ts

PUBLIC = {
    f"{package.__name__}.{name}": value
    for package in (ts, ts.io)
    for name in package.__all__
    if inspect.isfunction(value := getattr(package, name)) or inspect.isclass(value)
}
NAMED_IN_MANUAL = {ts.TextureModel, ts.Raster, ts.Settings, ts.Analysis}


def get_source_docstring(value):
    """Return the docstring in the source of `value`, not one that `dataclass` generates."""
    return ast.get_docstring(ast.parse(textwrap.dedent(inspect.getsource(value))).body[0])


@pytest.mark.parametrize("name", PUBLIC)
def test_public_callable_has_docstring_with_passing_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value, runner = PUBLIC[name], doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert get_source_docstring(value)
    for test in doctest.DocTestFinder().find(value, globs={"ts": ts, "np": np}):
        runner.run(test)
    assert runner.failures == 0
    assert runner.tries > 0 or (inspect.isclass(value) and value not in NAMED_IN_MANUAL)


def list_public_functions():
    for name, value in PUBLIC.items():
        if inspect.isfunction(value):
            yield pytest.param(value, id=name)
        elif value in NAMED_IN_MANUAL | {ts.Study, ts.SpotCheck}:
            for member_name, member in inspect.getmembers(value, inspect.isroutine):
                if not member_name.startswith("_") and callable(member):
                    yield pytest.param(member, id=f"{name}.{member_name}")


@pytest.mark.parametrize("function", list(list_public_functions()))
def test_public_function_documents_parameters_and_return_value(function):
    docstring = inspect.getdoc(function)
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    parameter_section = docstring.partition("Parameters\n---")[2]
    parameters = [name for name in signature.parameters if name != "self"]
    assert [name for name in parameters if name not in parameter_section] == []
    if signature.return_annotation != "None":
        assert "Returns\n---" in docstring or "Yields\n---" in docstring
