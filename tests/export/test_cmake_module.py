"""The CMake module beside a plugin, in real builds."""

import dataclasses
import os
import re
import shutil
import subprocess

import pytest
from support import constant_policy

from compiler_opt.export.plugin import plugin
from compiler_opt.toolchain.decisions import PHASES

PROJECT = """
cmake_minimum_required(VERSION 3.10)
project(sample C)
{before}
add_subdirectory(lib)
add_executable(program main.c)
target_link_libraries(program lib)
add_custom_target(other)
{after}
"""
MAIN = """
int leaf(int);
static int near(int x) { return x * 3; }
int main(int n, char **v) { return near(leaf(n)) + near(leaf(n + 1)) != 15; }
"""
LIBRARY = "static int one(int x) { return x + 1; }\nint leaf(int x) { return one(x); }\n"
INCLUDE = 'include("the policy/policy.cmake")'


@pytest.fixture
def project(tmp_path, constant_plugins):
    return Project(tmp_path / "a $project", constant_plugins)


class Project:
    def __init__(self, root, plugins):
        self.root, self.plugins = root, plugins
        (root / "lib").mkdir(parents=True)
        (root / "main.c").write_text(MAIN)
        (root / "lib/lib.c").write_text(LIBRARY)
        (root / "lib/CMakeLists.txt").write_text("add_library(lib STATIC lib.c)\n")
        self.use("never")

    def use(self, name):
        folder = self.root / "the policy"
        shutil.copytree(self.plugins / name, folder, copy_function=shutil.copy, dirs_exist_ok=True)

    def run(self, *command):
        env = {**os.environ, "CCACHE_DIR": str(self.root.parent / "ccache")}
        return subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True)

    def configure(self, *options, before=INCLUDE, after="", generator="Ninja"):
        (self.root / "CMakeLists.txt").write_text(PROJECT.format(before=before, after=after))
        usual = ["-DCMAKE_C_COMPILER=clang-22", "-DCMAKE_C_FLAGS=-Oz", f"-G{generator}"]
        return self.run("cmake", "-Bbuild", *usual, *options)

    def build(self):
        """The functions that are still called."""
        done = self.run("cmake", "--build", "build")
        assert done.returncode == 0, done.stdout + done.stderr
        self.said = done.stdout + done.stderr
        assert self.run("build/program").returncode == 0
        code = self.run("llvm-objdump-22", "-d", "build/program").stdout
        return set(re.findall(r"\s<(near|one|leaf)(?:\.llvm\.\d+)?>$", code, re.MULTILINE))


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_new_policy_rebuilds_through_ccache(project, generator):
    done = project.configure("-DCMAKE_C_COMPILER_LAUNCHER=ccache", generator=generator)
    assert done.returncode == 0 and not done.stderr, done.stderr
    assert project.build() == {"near", "one", "leaf"}
    program = project.root / "build/program"
    first, built = program.read_bytes(), program.stat().st_mtime_ns
    project.use("never")
    assert project.build() and program.stat().st_mtime_ns == built
    project.use("always")
    assert project.build() == {"leaf"}
    project.use("never")
    assert project.build() and program.read_bytes() == first


@pytest.mark.parametrize(
    ("options", "after"),
    [
        (["-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON", "-DCMAKE_POLICY_DEFAULT_CMP0069=NEW"], ""),
        (["-DCMAKE_BUILD_TYPE=MinSizeRel", "-DCMAKE_C_FLAGS_MINSIZEREL=-Oz -flto"], ""),
        (
            [],
            "add_library(small INTERFACE)\ntarget_link_options(small INTERFACE -flto)\n"
            'target_compile_options(small INTERFACE -flto=thin "-DHEADER=<a.h>")\n'
            "set_property(TARGET lib program APPEND PROPERTY LINK_LIBRARIES $<$<BOOL:1>:small>)",
        ),
    ],
    ids=["property", "full", "inherited"],
)
def test_an_lto_link_follows_the_policy_despite_its_cache(project, options, after):
    after += "\ntarget_link_options(program PRIVATE -Wl,--thinlto-cache-dir=cache)"
    done = project.configure(*options, after=after)
    assert done.returncode == 0, done.stderr
    # The heuristic inlines the others at compile time, as in training, and would inline this too.
    assert project.build() == {"leaf"}
    project.use("always")
    assert project.build() == set()


def test_the_policy_of_a_library_reaches_the_lto_link(project):
    project.configure("-DCMAKE_C_FLAGS=-Oz -flto=thin", "-DCOMPILER_OPT_TARGETS=lib")
    assert project.build() == {"leaf"}


def test_lto_in_another_configuration_changes_nothing(project):
    project.configure(after="target_compile_options(lib PUBLIC $<$<CONFIG:Release>:-flto -Wa,-a>)")
    assert project.build() == {"near", "one", "leaf"}


def test_chosen_targets(project):
    project.configure(before=f"set(COMPILER_OPT_TARGETS lib)\n{INCLUDE}")
    assert project.build() == {"one", "leaf"}


def test_a_project_that_is_not_edited(project):
    module = project.root / "the policy/policy.cmake"
    project.configure(f"-DCMAKE_PROJECT_INCLUDE={module}", before="project(again C)")
    assert project.build() == {"near", "one", "leaf"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-DCMAKE_C_COMPILER=clang-19"], "for Clang 22, but the C compiler is Clang 19"),
        (["-DCMAKE_C_COMPILER=gcc", "-DCMAKE_C_FLAGS="], "the C compiler is GNU"),
        (["-DCOMPILER_OPT_TARGETS=typo"], "names typo, which is no target"),
    ],
)
def test_mistakes_stop_the_configuration(project, options, cause):
    done = project.configure(*options)
    assert done.returncode == 1 and cause in " ".join(done.stderr.split())


def test_the_projects_cmake_policies_stay_as_they_are(project):
    module = project.root / "the policy/policy.cmake"
    probe = 'cmake_policy(GET CMP0091 setting)\nmessage(STATUS "CMP0091 is <${setting}>")'
    done = project.configure(f"-DCMAKE_PROJECT_INCLUDE={module}", before="", after=probe)
    assert "CMP0091 is <>" in done.stdout


@pytest.mark.parametrize(
    ("options", "after"),
    [
        (["-DCMAKE_C_FLAGS=-Oz -flto=thin"], "target_compile_options(lib PUBLIC -fno-lto)"),
        (["-DCMAKE_C_FLAGS=-Oz -flto -fno-lto"], ""),
        (
            ["-DCMAKE_BUILD_TYPE=Small", "-DCMAKE_POLICY_DEFAULT_CMP0069=NEW"],
            "set_target_properties(lib program PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON\n"
            "  INTERPROCEDURAL_OPTIMIZATION_SMALL OFF)",
        ),
    ],
    ids=["option", "flags", "property"],
)
def test_lto_that_is_switched_off_again(project, options, after):
    project.configure(*options, after=after)
    assert project.build() == {"near", "one", "leaf"}


@pytest.fixture(scope="module")
def phased_plugin(random_policy, tmp_path_factory):
    never = constant_policy(random_policy(), -5)
    policy = dataclasses.replace(never, phases=dict.fromkeys(PHASES, "network"))
    return plugin(policy, tmp_path_factory.mktemp("phased") / "policy.so")


@pytest.mark.parametrize("library", ["-flto=thin", "-flto=full", "-fno-lto"])
def test_a_policy_with_phases_goes_on_compiles_and_link(project, phased_plugin, library):
    project.use(phased_plugin.path.parent)
    after = f"target_compile_options(lib PRIVATE {library})"
    done = project.configure("-DCMAKE_C_FLAGS=-Oz -flto", after=after)
    assert not done.stderr
    assert project.build() == {"near", "one", "leaf"}


@pytest.mark.parametrize(
    "choice", ["target_link_options(program PRIVATE {})", "target_link_libraries(program {})"]
)
def test_a_linker_that_the_project_names_is_kept(project, phased_plugin, choice):
    project.use(phased_plugin.path.parent)
    project.configure("-DCMAKE_C_FLAGS=-Oz -flto", after=choice.format("-fuse-ld=gold"))
    project.build()
    assert "only lld loads plugins" in project.said
    assert b"gold" in (project.root / "build/program").read_bytes()


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_the_projects_own_launchers_still_run(project, generator):
    (project.root / "note").write_text('echo "$STEP" >> ../steps; exec "$@"')
    rules = "".join(
        f'set_property(GLOBAL PROPERTY RULE_LAUNCH_{step} "STEP={step} sh ../note")\n'
        for step in ("COMPILE", "LINK")
    )
    (project.root / "lib/CMakeLists.txt").write_text("")
    before = f"add_library(lib OBJECT lib/lib.c)\n{INCLUDE}"
    flags = "-DCMAKE_C_FLAGS=-Oz -flto=thin"
    project.configure(flags, before=before, after=rules, generator=generator)
    assert project.build() == {"leaf"}
    assert (project.root / "steps").read_text().split() == ["COMPILE", "COMPILE", "LINK"]


def test_an_external_project_follows_the_policy(tmp_path, constant_plugins):
    project = Project(tmp_path / "project", constant_plugins)
    (project.root / "lib/CMakeLists.txt").write_text("")
    (project.root / "ext").mkdir()
    (project.root / "ext/CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.10)\nproject(ext C)\nadd_library(ext ../lib/lib.c)"
    )
    external = """include(ExternalProject)
    ExternalProject_Add(ext SOURCE_DIR ${CMAKE_SOURCE_DIR}/ext BINARY_DIR ext INSTALL_COMMAND ""
      CMAKE_ARGS -DCMAKE_C_COMPILER=clang-22 -DCMAKE_C_FLAGS=-Oz BUILD_BYPRODUCTS ext/libext.a)
    add_library(lib INTERFACE)
    target_link_libraries(lib INTERFACE ${CMAKE_BINARY_DIR}/ext/libext.a)
    """
    project.configure(before=external + INCLUDE)
    assert project.build() == {"near", "one", "leaf"}
    project.use("always")
    assert project.build() == {"leaf"}
