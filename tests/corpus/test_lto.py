"""Link-time inlining as ordinary modules, checked against real LTO links."""

import pytest
from builds import build, c_source, database, modules_of, run, snapshot, text_size, write
from support import constant_policy, sample_sources

from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.policy import blob
from compiler_opt.rollout.advisors import advisor_for, channel_advisor
from compiler_opt.toolchain.compile import PLAIN, PluginAdvisor, compile_module
from compiler_opt.toolchain.decisions import name_key
from compiler_opt.toolchain.plugin_build import write_deployed_plugin

UNITS = ("main.cpp", "stock.cpp", "supply.cpp")


@pytest.fixture(scope="module")
def policy(random_policy):
    return constant_policy(random_policy("llvm"), 5.0)


@pytest.fixture(scope="module")
def plugin(each_llvm, policy, tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "policy.so"
    write_deployed_plugin(each_llvm, blob.encode(policy), path)
    return path


@pytest.fixture(scope="module", params=["thin", "full"])
def shop(request, each_llvm, tmp_path_factory):
    tree = write(tmp_path_factory.mktemp("lto") / "shop", sample_sources("shop"))
    clang = [str(each_llvm.tool("clang++")), "-Oz", f"-flto={request.param}"]
    path = database(tree, [(name, [*clang, "-c", name]) for name in UNITS])
    before = snapshot(tree)
    result = extract(path, tree.parent / "corpus")
    assert snapshot(tree) == before
    run(*clang, "-c", *UNITS, cwd=tree)
    (project,) = load_projects([result.corpus.rename(tree.parent / "moved")], each_llvm)
    return request.param, result, project, clang, tree


def test_the_modules_are_those_of_the_link(shop):
    mode, result, project, _, _ = shop
    assert [module.lto for module in project.modules] == [mode] * (3 if mode == "thin" else 1)
    assert result.notes == ("LTO: shop was linked as a program.",)
    assert result.verified and all(v.own_bytes == v.corpus_bytes for v in result.verified)


def code_and_tables(llvm, binary):
    """Leaves out what serves the loader: dynamic symbols, stubs, and the index of .eh_frame."""
    rows = map(str.split, run(llvm.tool("llvm-size"), "-A", binary).splitlines())
    kinds = (".text", ".rodata", ".eh_frame", ".gcc_except_table")
    return sum(int(row[1]) for row in rows if row and row[0] in kinds)


@pytest.mark.parametrize("icf", ["all", "safe"])
def test_the_saving_is_that_of_a_real_link(shop, each_llvm, policy, plugin, icf):
    _, _, project, clang, tree = shop

    def real(*flags):
        objects = [name.replace(".cpp", ".o") for name in UNITS]
        run(*clang, "-fuse-ld=lld", f"-Wl,--icf={icf}", *objects, *flags, "-o", "app", cwd=tree)
        sizes = [text_size(each_llvm, path) for path in tree.glob("app.lto.*")]
        return (
            sorted(filter(None, sizes)),
            code_and_tables(each_llvm, tree / "app"),
            run("./app", cwd=tree),
        )

    plain_objects, before, output = real("-Wl,--save-temps=prelink")
    objects, after, same_output = real(
        "-Wl,--save-temps=prelink", f"-Wl,--load-pass-plugin={plugin}"
    )
    heuristic = build(each_llvm, project, None, icf)
    steered = build(each_llvm, project, PluginAdvisor(blob.encode(policy)), icf)
    assert sum(module.decisions.sites["done"].sum() for module in steered.compiled) > 10
    assert same_output == output
    assert sorted(module.size for module in heuristic.compiled) == plain_objects
    assert sorted(module.size for module in steered.compiled) == objects != plain_objects
    measured = heuristic.linked_bytes - steered.linked_bytes
    assert before - after == pytest.approx(measured, abs=16)  # padding differs


def test_every_way_of_steering_agrees(shop, each_llvm, policy):
    module = shop[2].modules[0]

    def compiled(advisor):
        return compile_module(each_llvm, module, advisor).object_file

    assert compiled(advisor_for(each_llvm, None)) == compiled(PLAIN)
    if module.lto == "full":
        with pytest.raises(CompilerOptError, match="only the plugin can steer it"):
            compiled(channel_advisor(policy))
    else:
        assert compiled(channel_advisor(policy)) == compiled(advisor_for(each_llvm, policy))


def defined(corpus, llvm, names):
    compiled = [compile_module(llvm, module) for module in modules_of(corpus, llvm)]
    keys = {key for module in compiled for key in module.function_sizes["key"].tolist()}
    return {name for name in names if name_key(name) in keys}


@pytest.mark.parametrize(
    ("flags", "main", "kind", "kept"),
    [
        (["-flto", "-flto"], "", "a library", {"api", "inner", "unused"}),
        (["-flto=thin -fPIC -fvisibility=hidden"] * 2, "", "a shared library", {"api", "inner"}),
        (["-flto=8 -fno-pic"] * 2, "int main(int n) { return api(n); }", "a program", set()),
        (["-flto=thin", "-flto"], "int main(int n) { return api(n); }", "a program", {"inner"}),
        (["", "-flto=thin"], "int main(int n) { return api(n); }", "a program", {"api", "inner"}),
    ],
)
def test_what_the_link_keeps(tmp_path, llvm, flags, main, kind, kept):
    api = 'int inner(int); [[gnu::visibility("default")]] int api(int x) { return inner(x); }'
    sources = {"a.c": api + main, "b.c": "int inner(int x) { return x + 1; }" + c_source("unused")}
    tree = write(tmp_path / "tree", sources)
    commands = [(n, f"clang-22 -Oz {f} -c {n}") for n, f in zip(sources, flags, strict=True)]
    result = extract(database(tree, commands), tmp_path / "corpus")
    assert result.notes == (f"LTO: tree was linked as {kind}.",)
    assert defined(result.corpus, llvm, ["api", "inner", "unused"]) == kept
    assert extract(tree, tmp_path / "corpus").reused == 2


@pytest.mark.parametrize("mode", ["thin", "full"])
@pytest.mark.parametrize("target", ["thumbv7em-none-eabi", "riscv32"])
def test_lto_for_another_processor(tmp_path, mode, target):
    tree = write(tmp_path / "tree", {"a.c": c_source("f"), "b.c": c_source("g", 5)})
    command = f"clang-22 --target={target} -Oz -flto={mode} -c"
    result = extract(
        database(tree, [(n, f"{command} {n}") for n in ("a.c", "b.c")]), tmp_path / "c"
    )
    assert result.verified and all(v.own_bytes == v.corpus_bytes for v in result.verified)


def test_two_programs_in_one_project_are_pointed_out(tmp_path):
    tree = write(tmp_path / "tree", dict.fromkeys(("a.c", "b.c"), "int main(void) { return 1; }"))
    path = database(tree, [(name, f"clang-22 -Oz -flto -c {name}") for name in ("a.c", "b.c")])
    assert "Separate them with --project" in extract(path, tmp_path / "corpus").notes[0]
    apart = extract(path, tmp_path / "corpus", projects={"a": "^a", "b": "^b"})
    assert apart.projects == {"a": 1, "b": 1}
