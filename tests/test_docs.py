"""Runs each page's code blocks, and checks the shell commands that the docs give."""

import doctest
import inspect
import re
import shlex
from pathlib import Path

import annotationlib
import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import foamjax as fj
from foamjax.cli import main
from foamjax.cli.arguments import make_parser

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if "```" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("foamjax.cli._set_up", lambda *_: None)
    namespace = {"__name__": page.stem}
    for language, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        assert language in ("python", "sh")
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in re.findall(r"foamjax (.*)", code.replace("\\\n", "")):
            arguments = shlex.split(line, comments=True)
            options = make_parser().parse(arguments)
            # These two run at sizes that suit a test, in test_examples.py and test_sweep.py.
            if options.command != "demo" and not getattr(options, "distributed", False):
                assert main(arguments) == 0
    plt.close("all")


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"::: foamjax\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"))
    assert sorted(listed) == sorted(fj.__all__)


PUBLIC = {name: getattr(fj, name) for name in fj.__all__ if name != "plot"}
PUBLIC |= {f"plot.{name}": getattr(fj.plot, name) for name in fj.plot.__all__}


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_a_docstrings_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if name == "use_compilation_cache":  # The other tests' settings must stay as they are.
        monkeypatch.setattr(jax.config, "update", lambda *_: None)
    names = {"fj": fj, "np": np, "jax": jax, "Path": Path}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, "", 0)
    results = doctest.DocTestRunner().run(example)
    assert results.attempted > 0 and results.failed == 0


def test_help_describes_every_public_method():
    for name, thing in PUBLIC.items():
        for member, value in vars(thing).items() if inspect.isclass(thing) else ():
            is_code = inspect.isroutine(value) or isinstance(value, property)
            if is_code and not member.startswith("_"):
                versions = (getattr(base, member) for base in thing.__mro__ if member in vars(base))
                assert any(each.__doc__ for each in versions), (name, member)


def test_help_describes_every_argument_readably():
    for name, thing in PUBLIC.items():
        call = thing.__dict__.get("__init__") if inspect.isclass(thing) else thing
        if call is None or "Attributes:" in thing.__doc__ or "Args:" not in thing.__doc__:
            assert inspect.isclass(thing) or not inspect.signature(thing).parameters, name
            continue
        signature = inspect.signature(call, annotation_format=annotationlib.Format.STRING)
        assert " at 0x" not in str(signature), name
        for argument, given in signature.parameters.items():
            if argument == "self":
                continue
            assert given.annotation != "Any" or given.kind is given.VAR_KEYWORD, (name, argument)
            assert re.search(rf"^ +\**{argument}: ", thing.__doc__, re.MULTILINE), (name, argument)
