"""Nothing of the user's is replaced: the rule itself, and what it makes of stored outputs."""

import errno
import os
import random
import shutil
from pathlib import Path

import pytest

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.outputs import kinds, rule
from compiler_opt.run.store import claimed

FIXTURES = Path(__file__).parents[1] / "fixtures"
ANY = kinds.Folder("thing", ())


def fill(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write(folder, contents, kind=ANY, force=False):
    with rule.new_folder(folder, kind, force) as draft:
        fill(draft, contents)


def held(folder):
    paths = [p for p in folder.rglob("*") if p.is_file() and ".compiler-opt-" not in p.name]
    return {str(p.relative_to(folder)): p.read_text(errors="replace") for p in paths}


@pytest.mark.parametrize("seed", range(30))
def test_rewriting_keeps_every_file_of_the_users_and_no_stale_one(tmp_path, seed):
    draw, out, users = random.Random(seed), tmp_path / "out", {}

    def some(text):
        names = (draw.choices("abc", k=draw.randint(1, 3)) for _ in range(3))
        return {"/".join(parts) + ".f": text for parts in names}

    write(out, ours := some("first"))
    for step in range(4):
        fill(out, added := some(f"mine {step}") if draw.random() < 0.5 else {})
        users |= added
        before, new = held(out), some(f"ours {step}")
        if users.keys() & (new.keys() | ours.keys()):
            with pytest.raises(CompilerOptError, match="would be lost"):
                write(out, new)
            assert held(out) == before
            break
        write(out, ours := new)
        assert held(out) == users | new
    assert os.listdir(tmp_path) == ["out"]


def test_force_replaces_only_what_is_in_the_way(tmp_path):
    fill(tmp_path, {"policy.json": "{}", "src/main.c": "int x;"})
    with pytest.raises(CompilerOptError, match="already holds other files"):
        write(tmp_path, {"policy.json": "ours"}, kinds.POLICY)
    write(tmp_path, {"policy.json": "ours"}, kinds.POLICY, force=True)
    write(tmp_path, {"policy.json": "again"}, kinds.POLICY)
    assert held(tmp_path) == {"policy.json": "again", "src/main.c": "int x;"}


@pytest.mark.parametrize(
    ("fixture", "kind"),
    [
        ("export-1", kinds.EXPORT),
        ("vocab-v1", kinds.VOCABULARY),
        ("run-v1/tuned/policy", kinds.POLICY),
        ("corpus-v1", kinds.CORPUS),
    ],
)
def test_a_folder_without_a_manifest_is_known_file_by_file(tmp_path, fixture, kind):
    out = shutil.copytree(FIXTURES / fixture, tmp_path / "out")
    if kind is kinds.CORPUS:  # without stamps it could be anybody's
        with pytest.raises(CompilerOptError):
            rule.require_replaceable((out, kind))
        fill(out, {f".stamps/{'0' * 32}.json": "{}"})
    for other in {kinds.EXPORT, kinds.VOCABULARY, kinds.POLICY, kinds.CORPUS} - {kind}:
        with pytest.raises(CompilerOptError):
            rule.require_replaceable((out, other))
    mine = {".git/HEAD": "ref", "NOTES.md": "mine", "tiny/notes": "x", "variables/notes": "x"}
    if kind is not kinds.EXPORT:
        del mine["variables/notes"]
    fill(out, mine)
    write(out, {"new": "ours"}, kind)
    assert held(out) == mine | {"new": "ours"}


def test_a_stored_manifest_tells_an_edited_file(tmp_path):
    out = shutil.copytree(FIXTURES / "manifest-v1", tmp_path / "out")
    rule.require_replaceable((out, kinds.VOCABULARY))
    fill(out, {"heat.buckets": "1\n3\n"})
    with pytest.raises(CompilerOptError, match="buckets has changed since compiler-opt wrote it"):
        rule.require_replaceable((out, kinds.VOCABULARY))


@pytest.mark.parametrize("name", ["result.json", "best.npz", "report.html", "export/export.json"])
def test_a_run_is_refused_for_a_file_in_a_products_place(tmp_path, name):
    run = shutil.copytree(FIXTURES / "run-v1" / "trained", tmp_path / "run")
    fill(run, {"NOTES.md": "mine", ".partial-notes": "mine"})
    with claimed(run, whole_run=True):
        fill(run, {name: '{"mine": 1}'})
    before = held(run)
    with pytest.raises(CompilerOptError, match="would be lost"), claimed(run, whole_run=True):
        pass
    with claimed(run, force=True, whole_run=True):
        assert held(run) == before and ".partial-notes" in before


@pytest.mark.parametrize("found", [[], ["lost+found"]])
def test_a_mount_point_is_filled_in_place(tmp_path, monkeypatch, found):
    """As on a real one, no rename leads into the folder or out of it, and it cannot move."""
    mount = tmp_path / "mount"
    for folder in (mount, *(mount / name for name in found)):
        folder.mkdir()

    def within_one_device(rename):
        def checked(source, target):
            if mount in (source, target) or (mount in source.parents) != (mount in target.parents):
                raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
            rename(source, target)

        return checked

    monkeypatch.setattr(Path, "rename", within_one_device(os.rename))
    monkeypatch.setattr(Path, "replace", within_one_device(os.replace))
    inode = mount.stat().st_ino
    write(mount, {"a/old": "1"})
    write(mount, {"new": "2"})
    assert sorted(os.listdir(mount)) == [ANY.manifest, *found, "new"]
    assert mount.stat().st_ino == inode


def test_symbolic_links_are_kept_and_what_they_lead_to_is_judged(tmp_path):
    fill(tmp_path, {"mine.c": "int x;", "elsewhere/a": "mine"})
    shutil.copy(FIXTURES / "trace-v1.tfrecord", tmp_path / "trace")
    for name, target in {"to-mine": "mine.c", "to-trace": "trace", "loop": "loop"}.items():
        (tmp_path / name).symlink_to(target)
    for name, message in (("to-mine", "would be lost"), ("loop", "loop of symbolic links")):
        with pytest.raises(CompilerOptError, match=message):
            rule.require_replaceable((tmp_path / name, kinds.TRACE))
    rule.require_replaceable((tmp_path / "to-trace", kinds.TRACE))
    with files.new_file(tmp_path / "to-trace") as partial:
        partial.write_text("new")
    assert (tmp_path / "to-trace").is_symlink() and (tmp_path / "trace").read_text() == "new"

    write(tmp_path / "out", {"sub/a": "ours"})
    shutil.rmtree(tmp_path / "out" / "sub")
    (tmp_path / "out" / "sub").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(CompilerOptError, match="would be lost"):
        write(tmp_path / "out", {"sub/a": "again"})
    write(tmp_path / "out", {"sub/a": "again"}, force=True)
    assert held(tmp_path / "elsewhere") == {"a": "mine"}


def test_what_not_even_force_allows(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    (tmp_path / "alias").symlink_to("file")
    for names, message in (
        (["pipe"], "a device or pipe"),
        (["file", "alias"], "overwrite each other"),
        (["file/below"], "is not a folder"),
    ):
        with pytest.raises(CompilerOptError, match=message):
            rule.require_replaceable(*((tmp_path / n, kinds.TRACE) for n in names), force=True)


@pytest.mark.parametrize("inside", ["", "deep/part"], ids=["file", "folder"])
def test_a_deleted_or_damaged_cache_entry_is_made_again(tmp_path, inside):
    entry, calls = tmp_path / "cache" / "entry", []
    part = entry / inside

    def make(out):
        calls.append(out)
        fill(out.parent, {str(Path(out.name, inside)): "whole"})

    harms = (lambda: None, part.unlink, lambda: part.write_text("who"))
    for count, harm in enumerate((*harms, lambda: shutil.rmtree(entry.parent)), 1):
        harm()
        assert files.made_once(entry, make) == files.made_once(entry, make) == entry
        assert (part.read_text(), len(calls)) == ("whole", count)
