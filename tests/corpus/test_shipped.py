"""From configuring a build to running it with a policy: the sizes reported are the real ones."""

import shutil

import pytest
from builds import run
from linked_builds import BOARD, calc_tree, extracted, recorded, replayed, shipped_sizes, states
from support import SOURCES, constant_policy

from compiler_opt.evaluate import evaluate
from compiler_opt.export.plugin import plugin

CMAKE = """
cmake_minimum_required(VERSION 3.19)
project(shop C CXX)
add_compile_options(-Oz -ffunction-sections -fdata-sections)
add_link_options(-Wl,--gc-sections)
add_library(calc STATIC parse.c version.c)
add_library(stock SHARED stock.cpp supply.cpp)
set_target_properties(stock PROPERTIES VERSION 1.2 SOVERSION 1)
add_executable(shop main.cpp)
target_link_libraries(shop stock -Wl,-Map=${CMAKE_BINARY_DIR}/shop.map)
add_subdirectory(tools)
add_executable(check check.c)
target_link_libraries(check calc)
enable_testing()
add_test(NAME check COMMAND check)
add_test(NAME smoke COMMAND shop)
install(TARGETS shop)
"""
ONE_PROGRAM = (
    CMAKE.partition("add_library(stock")[0]
    + """
add_executable(shop main.cpp stock.cpp supply.cpp)
add_subdirectory(tools)
"""
)
MESON = """
project('shop', 'c', 'cpp', default_options: ['buildtype=minsize'])
calc = static_library('calc', 'parse.c', 'version.c')
stock = shared_library('stock', 'stock.cpp', 'supply.cpp', version: '1.2.0')
executable('shop', 'main.cpp', link_with: stock)
executable('sum', 'main.c', link_with: calc)
test('check', executable('check', 'check.c', link_with: calc))
"""
MAKE = """
CPU = --target=thumbv7em-none-eabi -mcpu=cortex-m4 -mfloat-abi=soft
NEWLIB = /usr/lib/arm-none-eabi/newlib/thumb/v7e-m/nofp
out/firmware.elf: out/startup.o out/vectors.o out/board.o out/libcalc.a
\tclang-22 $(CPU) -Oz $(LTO) $(LINK) -nostdlib -Lboard -Tfirmware.ld $^ -L$(NEWLIB) -lc_nano \\
\t  -Wl,--gc-sections,-Map=$(CURDIR)/out/map -o $@
out/libcalc.a: out/parse.o out/version.o ; llvm-ar-22 rcs $@ $^
out/%.o: %.S ; @mkdir -p out && clang-22 $(CPU) -c $< -o $@
out/%.o: %.c ; clang-22 $(CPU) -Oz -ffunction-sections -MMD $(LTO) $(COMPILE) -c $< -o $@
"""
# Only the vector table reaches the handler, which does all the work.
VECTORS = '.section .vectors, "a"\n.space 28\n.word supervisor_call\n'
BOARD_C = """
long calculate(const char *);
void semihost(int, const void *);
static char line[] = "sum: ?\\n";
static void show(long digit) { line[5] = '0' + digit; semihost(4, line); }
void supervisor_call(void) { show(calculate("2 * (3 + 4) - 5")); show(calculate("1 + 1")); }
int main(void) { __asm__ volatile("svc 0"); return 0; }
"""
FIRMWARE = "out/firmware.elf"
LLD, GNU_LD = "LINK=-fuse-ld=lld", "LINK=--ld-path=/usr/bin/arm-none-eabi-ld"


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return plugin("pretrained", tmp_path_factory.mktemp("pretrained") / "policy.so")


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "clang-22")
    monkeypatch.setenv("CXX", "clang++-22")
    files = {
        "CMakeLists.txt": CMAKE,
        "tools/CMakeLists.txt": "add_executable(sum ../main.c)\ntarget_link_libraries(sum calc)",
        "meson.build": MESON,
        "check.c": "int version(void);\nint main(void) { return version() != 3; }",
    }
    return calc_tree(shutil.copytree(SOURCES / "shop", tmp_path / "shop"), files)


def cmake(tree, *options):
    run("cmake", "-S", tree, "-B", tree / "build", *options)
    run("cmake", "--build", tree / "build")
    return run(tree / "build/shop"), run(tree / "build/tools/sum")


def reported(corpus, policy="pretrained"):
    (evaluation,) = evaluate(corpus, policy).evaluations.values()
    assert evaluation.estimate is None
    return evaluation.artefacts


def assert_exact(artefacts, before, after):
    rows = [a if isinstance(a, dict) else vars(a) for a in artefacts]
    assert {row["path"]: row["heuristic"] for row in rows} == before
    assert {row["path"]: row["policy"] for row in rows} == after
    assert after != before


@pytest.mark.parametrize(
    ("generator", "flags"),
    [("Unix Makefiles", "-fuse-ld=bfd"), ("Ninja", "-fuse-ld=lld -flto=thin -Wl,--icf=all")],
)
def test_cmake(shop, llvm, pretrained, generator, flags):
    names, build = ["libstock.so.1.2", "shop", "tools/sum"], shop / "build"
    printed = cmake(shop, "-G", generator, f"-DCMAKE_C_FLAGS={flags}", f"-DCMAKE_CXX_FLAGS={flags}")
    before = shipped_sizes(llvm, build, names)
    assert cmake(shop, f"-DCMAKE_PROJECT_INCLUDE={pretrained.cmake_module}") == printed
    after = shipped_sizes(llvm, build, names)

    # Of a build that already uses a policy, the corpus is still the heuristic's.
    result = extracted(shop, build)
    assert states(result) == dict.fromkeys(names, "verified")
    assert (result.left_out, result.modules) == ({"check": "a test"}, 6)
    shutil.rmtree(shop)
    assert_exact(reported(result.corpus.rename(shop.with_name("moved"))), before, after)


def test_run_on_cmake_with_lld(shop, llvm, cli):
    names, build, out = ["libstock.so.1.2", "tools/sum"], shop / "build", shop.with_name("run")
    linker = (f"-DCMAKE_{kind}_LINKER_FLAGS=-fuse-ld=lld -s" for kind in ("EXE", "SHARED"))
    printed = cmake(shop, "-GNinja", *linker)
    before = shipped_sizes(llvm, build, names)
    chosen = ("--artefact", "stock|sum", "--no-release")
    result = cli("run", build, *chosen, "--compiles", 30, "--out", out, "--json").json
    assert cmake(shop, f"-DCMAKE_PROJECT_INCLUDE={out}/policy.cmake") == printed
    after = shipped_sizes(llvm, build, names)
    assert_exact(result["artefacts"], before, after)
    assert sum(after.values()) < sum(before.values())


@pytest.mark.parametrize("lto", ["thin", "full"])
def test_run_on_top_of_lto(shop, llvm, cli, lto):
    (shop / "CMakeLists.txt").write_text(ONE_PROGRAM)
    build, out = shop / "build", shop.with_name("run")
    flags = (f"-DCMAKE_{language}_FLAGS=-flto={lto} -fuse-ld=lld" for language in ("C", "CXX"))
    printed = cmake(shop, "-GNinja", *flags)
    before = shipped_sizes(llvm, build, ["shop"])
    command = ("run", build, "--artefact", "shop", "--no-release", "--out", out, "--json")
    command += ("--compiles", 100, "--gin_bindings", "Counterfactual.steps=100")
    result = cli(*command).json
    assert cmake(shop, f"-DCMAKE_PROJECT_INCLUDE={out}/policy.cmake") == printed
    after = shipped_sizes(llvm, build, ["shop"])
    assert_exact(result["artefacts"], before, after)

    gains = result["training"]["evaluation"]["gains"]
    assert gains["total"] == before["shop"] - after["shop"] > 0
    assert (gains["link_round"] > 0) == (lto == "full")
    assert result["training"]["compiles"] <= 100
    assert cli(*command).json == result, "the links are restored from the checkpoint"
    (evaluation,) = evaluate(out / "corpus", out).evaluations.values()
    assert_exact(evaluation.artefacts, before, after)
    assert evaluation.gains.total == gains["total"]


def test_meson(shop, llvm, pretrained):
    names, build = ["libstock.so.1.2.0", "shop", "sum"], shop / "build"
    run("meson", "setup", "build", cwd=shop)
    result = extracted(shop, build)
    assert states(result) == dict.fromkeys(names, "missing")
    assert result.left_out == {"check": "a test"}
    run("ninja", "-C", build)
    printed, before = run(build / "shop") + run(build / "sum"), shipped_sizes(llvm, build, names)
    flag = pretrained.compile_flag
    run("meson", "configure", build, f"-Dc_args={flag}", f"-Dcpp_args={flag}")
    run("ninja", "-C", build)
    assert run(build / "shop") + run(build / "sum") == printed
    assert_exact(reported(result.corpus), before, shipped_sizes(llvm, build, names))


def firmware_tree(folder, flash="512K"):
    """The benchmark's board, with its memory in a script of its own."""
    memory, layout = (BOARD / "firmware.ld").read_text().split("ENTRY")
    files = {
        "Makefile": MAKE,
        "board.c": BOARD_C,
        "startup.S": (BOARD / "startup.S").read_text(),
        "vectors.S": VECTORS,
        "board/memory.ld": memory.replace("512K", flash, 1),
        "board/firmware.ld": f"INCLUDE memory.ld\nENTRY{layout}",
    }
    return calc_tree(folder / "firmware", files)


def assert_it_runs(tree):
    console = ("-chardev", "file,id=out,path=console", "-semihosting-config", "chardev=out")
    board = ("-M", "mps2-an386", "-display", "none", "-nic", "none", "-kernel", FIRMWARE)
    run("timeout", 60, "qemu-system-arm", *board, *console, cwd=tree)
    assert (tree / "console").read_text() == "sum: 9\nsum: 2\n"


def rebuild_firmware(tree, settings, policy):
    link = f" -Wl,--load-pass-plugin={policy}" * ("LTO=-flto" in settings)
    flags = (f"COMPILE=-fpass-plugin={policy}", *settings[:-1], settings[-1] + link)
    run("make", "-B", *flags, cwd=tree)
    assert_it_runs(tree)


@pytest.mark.parametrize("settings", [(GNU_LD,), (LLD,)], ids=["GNU ld", "lld"])
def test_firmware(tmp_path, llvm, constant_plugins, random_policy, settings):
    tree = firmware_tree(tmp_path)
    result = extracted(tree, recorded(tree, "make", *settings).path)
    assert states(result) == {FIRMWARE: "verified"}
    assert_it_runs(tree)
    before = shipped_sizes(llvm, tree, [FIRMWARE])
    rebuild_firmware(tree, settings, constant_plugins / "always/policy.so")
    artefacts = reported(result.corpus, constant_policy(random_policy(), 5))
    assert_exact(artefacts, before, shipped_sizes(llvm, tree, [FIRMWARE]))


def test_run_on_firmware_with_lto(tmp_path, llvm, cli):
    tree, settings, out = firmware_tree(tmp_path), ("LTO=-flto", LLD), tmp_path / "run"
    recording = recorded(tree, "make", *settings).path
    assert_it_runs(tree)
    before = shipped_sizes(llvm, tree, [FIRMWARE])
    result = cli("run", recording, "--compiles", 60, "--no-release", "--out", out, "--json").json
    rebuild_firmware(tree, settings, out / "policy.so")
    (artefact,) = result["artefacts"]
    assert artefact["heuristic"] == before[FIRMWARE] >= artefact["policy"]
    assert {FIRMWARE: artefact["policy"]} == shipped_sizes(llvm, tree, [FIRMWARE])


@pytest.mark.parametrize("settings", [(GNU_LD,), ("LTO=-flto", LLD)], ids=["GNU ld", "lld"])
def test_firmware_that_overflows_its_flash(tmp_path, llvm, cli, settings):
    tree = firmware_tree(tmp_path, flash="256")
    recording = recorded(tree, "make", *settings)
    assert recording.status != 0 and not (tree / FIRMWARE).exists()
    outcome = cli("extract", recording.path, "--out", tmp_path / "corpus")
    overflow = replayed(llvm, tmp_path / "corpus")[FIRMWARE].overflow
    assert f"overflows its memory by {overflow:,}" in outcome.out
    (artefact,) = reported(tmp_path / "corpus")
    assert artefact.heuristic_overflow == overflow

    # With that much more flash it fits, and with a byte less it does not.
    for missing in (1, 0):
        firmware_tree(tmp_path, flash=str(256 + overflow - missing))
        assert bool(recorded(tree, "make", *settings).status) == bool(missing)
    assert shipped_sizes(llvm, tree, [FIRMWARE]) == {FIRMWARE: artefact.heuristic}
