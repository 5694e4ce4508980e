"""Source archives from the user's package index: downloaded, checked and unpacked once.

pip is asked only for its settings, because `pip download` would run an archive's build script.
"""

from __future__ import annotations

import ast
import re
import shutil
import ssl
import sys
import tarfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compiler_opt import files, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain import process

_RETRY_SECONDS = (0.5, 2.0)
_MALFORMED = (ValueError, TypeError, AttributeError, ssl.SSLError)  # a setting, or a page
_AS_STORED = {"Accept-Encoding": "identity"}
_SECTIONS = ("global", "install", "download", ":env:")  # a later one wins


@dataclass(frozen=True)
class Archive:
    package: str  # its name in the index
    file: str  # NAME.tar.gz, which holds the one folder NAME
    sha256: str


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
    settings = _pip_settings()
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        raise CompilerOptError("pip is set to use no package index (no-index)", by_hand)
    with progress.stage(f"downloading {archive.file}"), files.new_file(path) as partial:
        _download(archive, settings, partial, by_hand)
        if (found := files.sha256(partial)) != archive.sha256:
            raise CompilerOptError(
                f"the index's {archive.file} is not the pinned archive\n"
                f"Its SHA-256 is {found}, not {archive.sha256}.",
                by_hand,
            )
    return path


def _download(archive: Archive, settings: Mapping[str, str], out: Path, fix: str) -> None:
    import httpx2
    from unearth import Link, PackageFinder, auth, collector, fetchers

    index = (settings.get("index-url") or PackageFinder().sources[0]["url"]).rstrip("/")
    shown = re.sub("//.*@", "//", index)
    page_url = f"{index}/{archive.package}/" + "index.html" * index.startswith("file:")

    def attempt(client: Any) -> None:
        page = collector.fetch_page(client, Link(page_url))
        is_json = "json" in page.content_type
        parse = collector.parse_json_response if is_json else collector.parse_html_page
        links = {link.filename: link.normalized for link in parse(page)}
        if archive.file not in links:
            raise CompilerOptError(f"{shown} does not offer {archive.file}", fix)
        with client.stream("GET", links[archive.file], headers=_AS_STORED) as reply:
            if reply.is_error:
                raise collector.LinkCollectError(f"{reply.status_code} {reply.reason_phrase}")
            with out.open("wb") as file:
                file.writelines(reply.iter_raw())

    faults = (collector.LinkCollectError, httpx2.HTTPError, httpx2.InvalidURL, *_MALFORMED)
    for pause in (*_RETRY_SECONDS, None):
        try:
            with fetchers.PyPIClient(
                auth=auth.MultiDomainBasicAuth(prompting=False, index_urls=[index]),
                verify=ssl.create_default_context(cafile=settings.get("cert")),
                timeout=float(settings.get("timeout") or settings.get("default-timeout") or 60),
                follow_redirects=True,
            ) as client:
                return attempt(client)
        except faults as error:
            if pause is None:
                message = f"cannot download {archive.file} from {shown}: {error}"
                raise CompilerOptError(message, fix) from None
            time.sleep(pause)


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
