"""The manual's pages on the commands, and their `--help`."""

import re
import shlex
from argparse import _SubParsersAction
from pathlib import Path

import pytest
from django.core.management import get_commands, load_command_class

from cluster_admin.management.commands.raft_config import MODULES
from raftstore.model.requests import ListImported, RecordImport
from tests.manual import DOCS, blocks, examples, read, transcript

COMMANDS = sorted(name for name in get_commands() if name.startswith("raft_"))


@pytest.fixture
def start_revision(config, store):
    """With nothing under `shop`, and no earlier import of it."""
    store.call(RecordImport({item.key: None for item in store.each(ListImported("shop"))}))
    for schema in config("schema list shop --json").json["items"]:
        store.delete_schema(schema["prefix"])
    store.put("shop/earlier", 1)
    return store.txn(delete_prefixes=["shop"])


@pytest.mark.parametrize("page", ["command-line.md", "import-export.md", "file-formats.md"])
def test_the_transcripts_are_what_the_commands_print(config, start_revision, tmp_path, page):
    for block in blocks(page):
        if file := re.fullmatch(r"# (\S+)\n(.*)", block, re.DOTALL):
            (tmp_path / file[1]).write_text(file[2])
    typed = [step for block in blocks(page) for step in transcript(block)]
    start = "python manage.py raft_config "
    found = [(line.removeprefix(start), shown) for line, shown in typed if line.startswith(start)]

    def steady(output):
        return re.sub(r"\d{4}-\S+Z|(?<=revision )\d+( to \d+)?|(?<=id is )\d+|(?<=  )\d+(?=  )| ", "", output)

    assert found
    for line, expected in found:
        line = re.sub(
            r"(revision |diff |revert )(\d+)", lambda m: f"{m[1]}{int(m[2]) + start_revision}", line
        )
        assert steady(config(line).out) == steady(expected), line


@pytest.mark.usefixtures("start_revision")
def test_the_recipes_of_import_and_export_run(config, store):
    Path("shop.yaml").write_text(blocks("import-export.md", "yaml")[0])
    Path("config").mkdir()
    Path("config/base.yaml").write_text("page_size: 1")
    Path("config/production.yaml").write_text(Path("shop.yaml").read_text())
    exec(examples("import-export.md", "python"), {"store": store})

    for line in re.findall(r"manage.py raft_config (.*)", examples("import-export.md", "sh")):
        command, _, file = line.partition(" > ")
        shown = config("", *shlex.split(command)).out
        if file:
            Path(file).write_text(shown)
        else:
            assert "0 added, 0 changed, 0 deleted" in shown, line


def test_the_reference_names_every_command():
    names = [*COMMANDS, *(name for declared in MODULES.values() for name in declared)]

    assert [name for name in names if f"`{name}" not in read("command-line.md")] == []


def test_the_manual_gives_commands_their_full_names():
    short = "|".join(name.removeprefix("raft_") for name in COMMANDS)
    typed = re.compile(rf"(?:^|[`$] ?|n\d |-- )(?:raftstore|python manage.py) (?:{short})\b", re.MULTILINE)

    assert [page.name for page in DOCS.glob("*.md") if typed.search(page.read_text())] == []


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            yield from (inner for choice in action.choices.values() for inner in parsers(choice))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_argument_has_help(name):
    for parser in parsers(load_command_class(get_commands()[name], name).create_parser("raftstore", name)):
        arguments = [action for action in parser._actions if not isinstance(action, _SubParsersAction)]

        assert parser.description and parser.format_help()
        assert [argument.dest for argument in arguments if not argument.help] == [], parser.prog
