"""The wheel is whole, and the lock file matches what the package asks for."""

import shutil
import subprocess
import tomllib
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run([ROOT / "tools/wheel", tmp_path], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    shipped = {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in n}
    copy = tmp_path / "compiler_opt"  # with links followed
    shutil.copytree(ROOT / "compiler_opt", copy, ignore=shutil.ignore_patterns("__pycache__"))
    assert shipped == {str(p.relative_to(tmp_path)) for p in copy.rglob("*") if p.is_file()}


def test_the_lock_satisfies_every_requirement_and_holds_no_address():
    text = (ROOT / "tools/requirements.lock").read_text()
    assert "://" not in text
    locked = dict(line.split("==") for line in text.splitlines() if not line.startswith("#"))
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    groups = [settings["build-system"]["requires"], project["dependencies"]]
    for group in (*groups, *project["optional-dependencies"].values()):
        for wanted in map(Requirement, group):
            version = locked[canonicalize_name(wanted.name)]
            assert wanted.specifier.contains(version, prereleases=True), wanted
