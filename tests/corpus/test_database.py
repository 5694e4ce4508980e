"""Reading compilation databases, which runs no compiler."""

import json
import random
import shlex

import pytest

from compiler_opt.corpus.builds import database, shell
from compiler_opt.corpus.builds.plan import plan
from compiler_opt.errors import CompilerOptError

ENTRY = {"directory": "/p/build", "file": "../é.c", "command": "cc -Oz -c '../é.c'"}


def test_splitting_agrees_with_shlex():
    draw = random.Random(0)
    refused = 0
    for _ in range(5000):
        line = "".join(draw.choices(" \t'\"\\aé-=#", k=draw.randrange(14)))
        try:
            expected = shlex.split(line)
        except ValueError:
            refused += 1
            with pytest.raises(ValueError):
                shell.split(line)
        else:
            assert shell.split(line) == expected, line
    assert 500 < refused < 4500


def test_splitting_undoes_quoting():
    draw = random.Random(1)
    for _ in range(1000):
        words = ["".join(draw.choices(" \n'\"\\$`a\u00a0", k=draw.randrange(6))) for _ in range(3)]
        assert shell.split(shlex.join(words)) == words
    assert shell.split('a \\\n "\\$b"') == ["a", "$b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_endings(tmp_path, encoding, newline):
    text = json.dumps([ENTRY], indent=1, ensure_ascii=False).replace("\n", newline)
    (tmp_path / "db.json").write_bytes(f"{newline}{text}{newline * 2}".encode(encoding))
    (unit,) = plan(tmp_path / "db.json").units
    assert (unit.arguments, unit.source_path) == (("cc", "-Oz", "-c", "../é.c"), "/p/é.c")


def test_a_relative_directory_starts_at_the_database(tmp_path):
    (tmp_path / "db.json").write_text(json.dumps([{**ENTRY, "directory": "build"}]))
    assert plan(tmp_path / "db.json").units[0].source_path == str(tmp_path / "é.c")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"[]", "lists no commands"),
        (b"{}", "not a list"),
        (b"[1]", "entry 1 is damaged: Expected `object`"),
        (b"[" * 1_000_000, "deeper than the limit of 32"),
        (b'[{"a":' * 100, "deeper than the limit of 32"),
        (b"\x7fELF\2\1", "linked binary"),
        (b'[{"file": "\xe9"}]', "not valid JSON, at entry 1"),
        (b'[{"file": 1e999999}]', "entry 1"),
        (json.dumps([ENTRY, ENTRY]).encode()[:-9], "not valid JSON, at entry 2"),
        (json.dumps([ENTRY]).encode() * 2, "not valid JSON"),
        ([ENTRY, {"file": "a.c"}], "entry 2 is damaged: Object missing required field"),
        ([{**ENTRY, "command": None}], "no command"),
        ([{**ENTRY, "command": "cc 'a.c"}], "a ' is not closed"),
        ([{**ENTRY, "command": "cc \0"}], "x00]*$' - at `$.command`"),
        ([{**ENTRY, "arguments": ["cc", 1]}], "got `int` - at `$.arguments[1]`"),
        ([{**ENTRY, "arguments": []}], "not a compile: 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_database_is_named_with_its_fault(tmp_path, cli, content, message):
    path = tmp_path / "compile_commands.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    outcome = cli("extract", path, "--out", tmp_path / "corpus")
    assert outcome.status == 1
    assert str(path) in outcome.err and message in outcome.err and "Fix:" in outcome.err


def test_a_missing_database_says_how_to_make_one(tmp_path, cli):
    for path in (tmp_path, tmp_path / "compile_commands.json"):
        assert "CMAKE_EXPORT_COMPILE_COMMANDS" in cli("extract", path, "--out", tmp_path / "c").err


def test_size_limits(tmp_path, monkeypatch):
    path = tmp_path / "db.json"
    with path.open("wb") as file:
        file.truncate(database.MAX_BYTES + 1)
    with pytest.raises(CompilerOptError, match="over the limit of 2048 MiB"):
        plan(path)
    path.write_text(json.dumps([ENTRY] * 3))
    monkeypatch.setattr(database, "MAX_ENTRIES", 2)
    with pytest.raises(CompilerOptError, match="over the limit of 2 entries"):
        plan(path)


def test_a_response_file_that_includes_itself(tmp_path):
    (tmp_path / "loop").write_text("-Oz @loop @loop")
    entry = {"directory": ".", "file": "a.c", "command": "cc @loop -c a.c"}
    (tmp_path / "db.json").write_text(json.dumps([entry]))
    assert "includes itself" in plan(tmp_path / "db.json").failed[0].cause


def test_fifty_thousand_entries(tmp_path):
    entries = [
        {"directory": "/p", "file": f"d{n % 100}/{n}.c", "command": f"cc -Oz -c d{n % 100}/{n}.c"}
        for n in range(50_000)
    ]
    (tmp_path / "db.json").write_text(json.dumps(entries))
    planned = plan(tmp_path / "db.json", exclude=["/d7/"])
    assert (len(planned.units), planned.skipped) == (49_500, {"excluded": 500})
