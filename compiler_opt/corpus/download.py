"""Source archives from the user's package index: downloaded, checked and unpacked once.

pip is asked only for its settings, because `pip download` would run an archive's build script.
"""

from __future__ import annotations

import ast
import base64
import html
import http.client
import re
import shutil
import ssl
import sys
import tarfile
import time
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from compiler_opt import files, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import process

_RETRY_SECONDS = (0.5, 2.0)
_SECTIONS = ("global", "install", "download", ":env:")  # a later one wins


@dataclass(frozen=True)
class Archive:
    package: str  # its name in the index
    file: str  # NAME.tar.gz, which holds the one folder NAME
    sha256: str


@dataclass(frozen=True)
class _Index:
    url: str  # without credentials, so that a message may show it
    credentials: str | None
    certificates: str | None
    timeout: float

    def open(self, url: str) -> BinaryIO:
        request = urllib.request.Request(url, headers={"Accept": "text/html, */*"})
        same_origin = urllib.parse.urlsplit(url)[:2] == urllib.parse.urlsplit(self.url)[:2]
        if self.credentials and same_origin:
            token = base64.b64encode(self.credentials.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        context = ssl.create_default_context(cafile=self.certificates)
        return urllib.request.urlopen(request, timeout=self.timeout, context=context)


def source_folder(archive: Archive) -> Path:
    """The unpacked archive, in the cache."""
    name = archive.file.removesuffix(".tar.gz")
    root = files.cache_folder().absolute() / "sources" / archive.sha256[:12] / name
    return files.made_once(root, lambda out: _unpack(_archive_file(archive), out))


def _archive_file(archive: Archive) -> Path:
    path = files.cache_folder() / "archives" / archive.file
    if path.is_file() and files.sha256(path) == archive.sha256:
        return path
    by_hand = f"check pip's index-url setting, or put {archive.file} in {path.parent}"
    index = _index(by_hand)
    with progress.stage(f"downloading {archive.file}"), files.new_file(path) as partial:
        _download(index, archive, partial, by_hand)
        if (found := files.sha256(partial)) != archive.sha256:
            raise CompilerOptError(
                f"{archive.file} from {index.url} is not the pinned archive\n"
                f"Its SHA-256 is {found}, not {archive.sha256}.",
                by_hand,
            )
    return path


def _download(index: _Index, archive: Archive, out: Path, fix: str) -> None:
    for pause in (*_RETRY_SECONDS, None):
        try:
            with index.open(_link(index, archive, fix)) as response, out.open("wb") as file:
                shutil.copyfileobj(response, file)
                if getattr(response, "length", None):
                    raise ConnectionError("the connection closed early")
            return
        except (
            urllib.error.URLError,
            http.client.HTTPException,
            ConnectionError,
            TimeoutError,
            ssl.SSLError,
            ValueError,
        ) as error:
            refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if pause is None or refused or isinstance(error, ValueError):
                cause = error if refused else getattr(error, "reason", error)
                raise CompilerOptError(
                    f"cannot download {archive.file} from {index.url}: {cause}", fix
                ) from None
            time.sleep(pause)


def _link(index: _Index, archive: Archive, fix: str) -> str:
    """The archive's address, from the package's page in the index."""
    page = f"{index.url}/{archive.package}/"
    with index.open(page + "index.html" if page.startswith("file:") else page) as response:
        text = response.read().decode(errors="replace")
        page = getattr(response, "url", page)  # after redirects
    for _, link in re.findall(r"""href=(["'])(.*?)\1""", text):
        url = urllib.parse.urldefrag(urllib.parse.urljoin(page, html.unescape(link))).url
        if urllib.parse.unquote(urllib.parse.urlsplit(url).path).endswith(f"/{archive.file}"):
            return url
    raise CompilerOptError(f"{index.url} does not offer {archive.file}", fix)


def _index(fix: str) -> _Index:
    settings = _pip_settings()
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        raise CompilerOptError("pip is set to use no package index (no-index)", fix)
    from pip._internal.models.index import PyPI

    try:
        parts = urllib.parse.urlsplit(settings.get("index-url") or PyPI.simple_url)
        timeout = float(settings.get("timeout") or settings.get("default-timeout") or 60)
    except ValueError:
        raise CompilerOptError("pip's index-url or timeout setting is malformed", fix) from None
    login, _, host = parts.netloc.rpartition("@")
    user, _, password = map(urllib.parse.unquote, login.partition(":"))
    url = parts._replace(netloc=host).geturl().rstrip("/")
    return _Index(url, f"{user}:{password}" if login else None, settings.get("cert"), timeout)


def _pip_settings() -> dict[str, str]:
    """What pip's configuration files and PIP_* variables say about downloading."""
    command = [sys.executable, "-m", "pip", "config", "list"]
    listing = process.output_of(command, "read pip's settings", "python -m pip config debug")
    return {
        name: ast.literal_eval(value)
        for section in _SECTIONS
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(.*)$", listing, re.MULTILINE)
    }


def _unpack(path: Path, root: Path) -> None:
    """Writes the archive's plain files; Debian 12's Python has no safe `extractall`."""
    with tarfile.open(path, "r|gz") as archive:
        for member in archive:
            name = Path(*Path(member.name).parts[1:])
            if ".." in name.parts:
                raise CompilerOptError(f"{path} holds {member.name}, which is outside its folder")
            if member.isfile() and (content := archive.extractfile(member)):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                with (root / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
