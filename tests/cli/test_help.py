import re
import shlex

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from suite.cli import help as layout
from suite.cli.commands import app
from suite.contract.registry import BUILT_IN, implementation

COMMANDS = get_command(app).commands


def help_of(name):
    return CliRunner().invoke(app, [name, "--help"]).output


def test_three_examples_and_five_flags_come_first():
    examples, usual = help_of("run").partition("Examples:\n")[2].split("\n\n")[:2]
    assert len(examples.splitlines()) == 3 and len(re.findall(r"^  --", usual, re.MULTILINE)) == 5


@pytest.mark.parametrize("name", ["run", "check", "explain", "pipelines", "tune", "claims", "port"])
def test_every_flag_is_in_one_named_group(name):
    text = help_of(name)
    flags = [p.opts[0] for p in COMMANDS[name].params if p.param_type_name == "option"]
    assert sorted(re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)) == sorted(flags)
    assert "Other flags" not in text and max(map(len, text.splitlines())) <= 80


def test_every_option_of_a_contender_is_listed():
    text = help_of("run")
    assert all(o.usage() in text for name in BUILT_IN for o in implementation(name).options)


def test_the_examples_use_flags_that_their_commands_have():
    for name, examples in layout._EXAMPLES.items():
        known = {spelling for param in COMMANDS[name].params for spelling in param.opts}
        for words in map(shlex.split, examples):
            assert words[1] != name or {word for word in words if word[:2] == "--"} <= known
