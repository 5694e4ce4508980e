"""`fetch`, against a package index on loopback."""

import base64
import dataclasses
import hashlib
import http.server
import io
import json
import os
import re
import subprocess
import tarfile
import threading

import pytest
from support import FLAGS, sample_sources

from compiler_opt.corpus import catalogue, download
from compiler_opt.corpus.catalogue import public_projects
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain.compile import compile_module

FILE = "calc-1.0.tar.gz"
JSON = "application/vnd.pypi.simple.v1+json"


def tarball(members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(f"calc-1.0/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


ARCHIVE = tarball(
    {
        **{f"src/{name}": text for name, text in sample_sources("calc").items()},
        "src/a.cc": "static_assert(__cplusplus == 201703 && ANSWER == 42);\n"
        "const char *where() { return __FILE__; }\n",
        "src/parse_test.c": "#error excluded\n",
    }
)


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


class Index(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers["Authorization"]))
        body = {
            "/simple/calc/": f'<a href="../../f/not{FILE}">x</a>'
            f"<a href='../../f/{FILE}?a=1&amp;b=2#sha256=0'>{FILE}</a>".encode(),
            "/bare/calc/": b"<html></html>",
            "/based/calc/": f'<base href="{server.url}/f/"><a href="{FILE}?a=1&b=2">'.encode(),
            "/json/calc/": json.dumps({"files": [{"url": f"../../f/{FILE}?a=1&b=2"}]}).encode(),
            "/json/broken/calc/": b"[]",
            f"/f/{FILE}?a=1&b=2": server.archive,
        }.get(self.path)
        kind = JSON if self.path.startswith("/json/") else "text/html"
        fault = server.faults.pop(0) if server.faults else None
        if self.path == "/moved/calc/":
            self.send_response(301)
            self.send_header("Location", "/simple/calc/")
        elif server.login and self.headers["Authorization"] != server.login:
            self.send_response(401)
        elif kind == JSON and JSON not in self.headers["Accept"]:
            self.send_response(406)
        else:
            self.send_response(503 if fault == "busy" else 200 if body else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write((body or b"")[: 20 if fault == "cut" else None])

    def log_message(self, *arguments):
        pass


def pin(folder, monkeypatch, archive):
    project = {
        **{"name": "calc", "split": "train", "licence": "MIT", "pypi": "calc", "archive": FILE},
        **{"sha256": hashlib.sha256(archive).hexdigest(), "flags": ["-DANSWER=42"]},
        **{"sources": ["src/*.c", "src/*.cc"], "exclude": "_test"},
    }
    path = folder / f"{project['sha256']}.json"
    path.write_text(json.dumps({"flags": FLAGS, "projects": [project]}))
    monkeypatch.setattr(catalogue, "CATALOGUE", path)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A server that pip's settings, and only those of this test, point at."""
    with http.server.HTTPServer(("127.0.0.1", 0), Index) as server:
        server.requests, server.faults, server.archive, server.login = [], [], ARCHIVE, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {server.url}/simple\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(download, "_RETRY_SECONDS", (0, 0))
        pin(tmp_path, monkeypatch, ARCHIVE)
        yield server
        server.shutdown()


def test_the_corpus_gives_the_objects_of_the_plain_commands(index, cli, llvm, tmp_path):
    assert cli("fetch", "train", "calc", "--out", tmp_path / "c", "--json").json["modules"] == 3
    (project,) = load_projects([tmp_path / "c"], llvm)
    (pinned,) = public_projects(["calc"])
    commands = pinned.commands()
    assert list(commands) == ["src/a.cc", "src/parse.c", "src/version.c"]
    for module, arguments in zip(project.modules, commands.values(), strict=True):
        plain = subprocess.check_output([llvm.clang, *arguments, "-o", "-"], cwd=pinned.folder)
        assert compile_module(llvm, module).object_file == plain
        assert b"/src/" not in plain  # or sizes would depend on where the cache is


def test_a_project_has_its_own_standard_for_cpp_alone(index):
    commands = dataclasses.replace(public_projects(["calc"])[0], standard="c++98").commands()
    standards = {s: [a for a in c if a.startswith("-std=")] for s, c in commands.items()}
    assert standards == {"src/a.cc": ["-std=c++98"], "src/parse.c": [], "src/version.c": []}


def test_a_second_fetch_downloads_nothing(index, cli, tmp_path):
    for out in ("first", "second"):
        assert cli("fetch", "calc", "--out", tmp_path / out).status == 0
        assert len(index.requests) == 2


def test_the_build_can_be_varied(index, cli, llvm, tmp_path):
    varied = ["--target", "aarch64-linux-gnu", "--flags=-Dwhere=elsewhere -fno-ident"]
    assert cli("fetch", "calc", "--out", tmp_path / "c", *varied).status == 0
    module = load_projects([tmp_path / "c"], llvm)[0].modules[0]
    data = compile_module(llvm, module).object_file
    assert data[18] == 183 and b"elsewhere" in data  # EM_AARCH64


@pytest.mark.parametrize("lto", ["thin", "full"])
def test_lto(index, cli, llvm, tmp_path, lto):
    assert cli("fetch", "calc", "--out", tmp_path / "c", "--lto", lto).status == 0
    assert {m.lto for m in load_projects([tmp_path / "c"], llvm)[0].modules} == {lto}


def test_the_variable_wins_and_its_password_is_sent_but_not_shown(
    index, cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//me:s%40cret@") + "/absent/")
    outcome = cli("fetch", "calc", "--out", tmp_path / "c")
    assert set(index.requests) == {("/absent/calc/", basic("me:s@cret"))}
    assert outcome.status == 1 and "404" in outcome.err and "cret" not in outcome.err


@pytest.mark.parametrize("kind", ["simple", "based", "json", "moved"])
def test_each_kind_of_index_with_a_password_in_netrc(index, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/{kind}")
    index.login = basic("me:secret")
    (project,) = public_projects(["calc"])
    with pytest.raises(CompilerOptError, match="401"):
        download.source_folder(project.archive)
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret\n")
    assert (project.folder / "src/parse.c").is_file()


def test_damaged_sources_are_unpacked_again(index):
    (project,) = public_projects(["calc"])
    source = project.folder / "src/parse.c"
    for harm in (source.unlink, lambda: source.write_text("cut")):
        harm()
        assert (project.folder / "src/parse.c").read_text() == sample_sources("calc")["parse.c"]
    assert len(index.requests) == 2


def test_an_index_in_a_folder(index, tmp_path, monkeypatch):
    (tmp_path / "simple/calc").mkdir(parents=True)
    (tmp_path / "simple/calc/index.html").write_text(f'<a href="{FILE}">')
    (tmp_path / "simple/calc" / FILE).write_bytes(ARCHIVE)
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "simple").as_uri())
    assert (public_projects(["calc"])[0].folder / "src/parse.c").is_file()
    assert not index.requests


@pytest.mark.parametrize("faults", [["busy", "busy"], [None, "cut"]])
def test_a_passing_fault_is_retried(index, faults):
    index.faults = faults
    assert (public_projects(["calc"])[0].folder / "src/parse.c").is_file()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda index, env: setattr(index, "archive", ARCHIVE + b"\0"), "not the pinned archive"),
        (lambda index, env: index.faults.extend(["busy"] * 3), "Service Unavailable"),
        (lambda index, env: env.setenv("PIP_INDEX_URL", f"{index.url}/bare"), "does not offer"),
        (lambda index, env: env.setenv("PIP_INDEX_URL", "no scheme"), "cannot download"),
        (lambda index, env: env.setenv("PIP_INDEX_URL", f"{index.url}/json/broken"), "cannot down"),
        (lambda index, env: env.setenv("PIP_NO_INDEX", "1"), "no-index"),
    ],
)
def test_a_failed_download_leaves_nothing(index, cli, tmp_path, monkeypatch, change, cause):
    change(index, monkeypatch)
    outcome = cli("fetch", "calc", "--out", tmp_path / "c")
    assert outcome.status == 1 and cause in outcome.err and FILE in outcome.err
    assert not (tmp_path / "c").exists()
    assert {p.name for p in (tmp_path / "cache").rglob("*") if p.is_file()} == {"calc-1.lock"}


@pytest.mark.parametrize(("placed", "requests"), [(ARCHIVE, 0), (ARCHIVE[:99], 2)], ids=("", "cut"))
def test_an_archive_placed_by_hand_is_checked_and_used(index, tmp_path, placed, requests):
    (tmp_path / "cache/compiler-opt/archives").mkdir(parents=True)
    (tmp_path / "cache/compiler-opt/archives" / FILE).write_bytes(placed)
    assert (public_projects(["calc"])[0].folder / "src/parse.c").is_file()
    assert len(index.requests) == requests


def test_an_archive_stays_in_its_folder(index, cli, tmp_path, monkeypatch):
    index.archive = tarball({"../../outside.c": ""})
    pin(tmp_path, monkeypatch, index.archive)
    assert "outside its folder" in cli("fetch", "calc", "--out", tmp_path / "c").err
    assert not list(tmp_path.rglob("outside.c"))


def test_mistakes_are_named_before_any_download(index, cli, tmp_path):
    outcome = cli("fetch", "calc", "clac", "--out", tmp_path / "c")
    assert outcome.status == 1 and "'clac'" in outcome.err and "holdout" in outcome.err
    assert "would be lost" in cli("fetch", "calc", "--out", tmp_path).err
    assert not index.requests


def test_the_splits_are_pinned_and_apart():
    splits = {name: public_projects([name]) for name in catalogue.SPLITS}
    assert [p.name for p in splits["train"]] == ["kenlm", "protobuf-lite", "fasttext", "cmark"]
    assert [p.name for p in splits["test"]] == ["libsass", "jsonnet", "marisa", "lua"]
    assert set(splits["train"]) < set(splits["wide"]) and len(splits["wide"]) >= 20
    archives = [{p.archive for p in splits[name]} for name in set(splits) - {"train"}]
    assert len(set.union(*archives)) == sum(map(len, archives))
    for project in public_projects(list(splits)):
        assert re.fullmatch("[0-9a-f]{64}", project.archive.sha256) and project.licence
