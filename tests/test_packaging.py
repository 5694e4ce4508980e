"""The wheel is whole, the lock matches what it asks for, and a light install knows its limits."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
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
    pins = [Requirement(line) for line in text.splitlines() if not line.startswith("#")]
    locked = {pin.name: str(pin.specifier).removeprefix("==") for pin in pins}
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    groups = [settings["build-system"]["requires"], project["dependencies"]]
    for group in (*groups, *project["optional-dependencies"].values()):
        for wanted in map(Requirement, group):
            version = locked[canonicalize_name(wanted.name)]
            assert wanted.specifier.contains(version, prereleases=True), wanted


@pytest.mark.parametrize(("python", "is_full"), [("3.11", True), ("3.12", False), ("3.13", False)])
def test_pip_brings_tensorflow_only_where_it_can(python, is_full):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert python in SpecifierSet(project["requires-python"])
    brought = {
        wanted.name
        for wanted in map(Requirement, project["dependencies"])
        if not wanted.marker or wanted.marker.evaluate({"python_version": python})
    }
    assert {name in brought for name in ("tensorflow", "tf-agents", "tf-keras")} == {is_full}


@pytest.mark.parametrize(
    "command",
    [
        "run corpus --out out",
        "train corpus --out out",
        "export pretrained-llvm --out out",
        "trace corpus --out out",
        "inspect pretrained",
    ],
)
def test_a_light_install_says_at_once_how_to_get_the_rest(cli, monkeypatch, tmp_path, command):
    monkeypatch.setitem(sys.modules, "tensorflow", None)  # Python then finds no such package
    monkeypatch.chdir(tmp_path)
    outcome = cli(*command.split())
    cause, fix = outcome.err.splitlines()
    assert outcome.status == 1 and "TensorFlow" in cause and "tools/setup" in fix
    assert not list(tmp_path.iterdir())
