"""Two images that differ in one decision: what is objected to, and who is blamed."""

import pytest
from images import link_image

from compiler_opt.toolchain.image import objections, placement

FILLER = "".join(f"void other{n}(void) {{ STEP; }}" for n in range(4))


@pytest.fixture
def found(llvm, tmp_path):
    """The objections to a build in which `HELPER` is inlined, or kept, unlike in the plain one."""

    def find(source, inlined):
        spellings = ["__attribute__((always_inline))", "CALLED"]
        before, after = (
            link_image(llvm, tmp_path, f"#define HELPER static {spelling}\n{source}{FILLER}")
            for spelling in (reversed(spellings) if inlined else spellings)
        )
        checks = (objections.misplaced, objections.grown_chains, objections.new_recursions)
        assert not [o for check in checks for o in check(before, before)]
        return [objection for check in checks for objection in check(before, after)]

    return find


@pytest.mark.parametrize(
    ("function", "place"),
    [('IN(".ram") void erase', ".fast"), ('IN(".boot") void erase', ".text")],
    ids=["section", "mark"],
)
def test_a_new_call_out_of_a_place(found, function, place):
    source = f"HELPER void wait(void) {{ STEP; }} {function}(void) {{ wait(); STEP; }}"
    (objection,) = found(source + "void reset(void) { erase(); }", inlined=False)
    assert objection.message == f"erase in {place} has a new call to wait in .text (boot_end)"
    assert objection.blamed == ("erase",)


def test_placed_code_that_is_copied_out(found):
    source = "HELPER void by_script(void) { STEP; } void reset(void) { by_script(); STEP; }"
    (objection,) = found(source, inlined=True)
    assert "no longer calls by_script in .fast" in objection.message
    assert objection.blamed == ("by_script",)


def test_a_call_into_a_place_may_move_to_another_caller(found):
    source = """IN(".ram") void erase(void) { STEP; }
    HELPER void update(void) { erase(); STEP; } void reset(void) { update(); STEP; update(); }"""
    assert found(source, inlined=True) == found(source, inlined=False) == []


def test_the_functions_that_a_script_places_apart(llvm, tmp_path):
    source = 'void by_script(void) {} IN(".boot") void early(void) { STEP; } void reset(void) {}'
    assert placement.placed(link_image(llvm, tmp_path, source + FILLER)) == {"by_script", "early"}


@pytest.mark.parametrize(
    ("line", "below", "is_refused"),
    [(48, 200, False), (96, 200, True), (96, 1200, False), (160, 1200, True)],
)
def test_a_chain_grows_by_a_tenth_or_64_bytes(found, line, below, is_refused):
    source = f"""HELPER void say(void) {{ LOCALS({line}); }}
    CALLED void driver(void) {{ LOCALS({below}); }}
    CALLED void layer(void) {{ say(); driver(); STEP; }}
    void reset(void) {{ layer(); STEP; }}"""
    assert [o.blamed for o in found(source, inlined=True)] == [("layer",)] * is_refused


def test_a_task_has_its_own_chain(found):
    source = """HELPER void say(void) { LOCALS(100); }
    CALLED void driver(void) { LOCALS(100); }
    CALLED void task(void) { say(); driver(); STEP; }
    void (*volatile current)(void);
    void reset(void) { LOCALS(8000); current = task; task(); STEP; }"""
    (objection,) = found(source, inlined=True)
    assert objection.message.startswith("the deepest chain of calls from task grows from 1")


def test_a_known_chain_stays_known(found):
    source = """CALLED void one(void) { STEP; } CALLED void two(void) { STEP; STEP; }
    HELPER void apply(void (*f)(void)) { f(); STEP; }
    void reset(void) { apply(one); apply(two); }"""
    (objection,) = found(source, inlined=False)
    assert "can no longer be measured" in objection.message and objection.blamed == ("apply",)


def test_a_loop_of_jumps_stays_one(llvm, tmp_path):
    source = """volatile int port; void odd(void);
    CALLED void even(void) { if (port) odd(); AFTER; }
    CALLED void odd(void) { STEP; even(); }
    void reset(void) { even(); }"""
    jumps, calls = (link_image(llvm, tmp_path, source.replace("AFTER", x)) for x in ("", "STEP"))
    assert [o.blamed for o in objections.new_recursions(jumps, calls)] == [("even",)]
    assert not [*objections.new_recursions(calls, jumps), *objections.new_recursions(calls, calls)]


@pytest.mark.parametrize(
    ("call", "is_bounded"),
    [
        ("void (*volatile f)(void) = deep; f();", True),
        ("void (*volatile f)(void) = deep; LOCALS(100); f();", False),
        ("table[0]();", False),
    ],
    ids=["loaded", "too deep", "from data"],
)
def test_a_new_pointer_is_taken_only_if_its_chain_is_bounded(llvm, tmp_path, call, is_bounded):
    source = "CALLED void deep(void) { LOCALS(200); } void (*table[])(void) = {deep};"
    before, after = (
        link_image(llvm, tmp_path, f"{source} void reset(void) {{ {body} STEP; }}")
        for body in ("deep();", call)
    )
    assert after.chains.gaps[after.layout.named["reset"][0]].keys() == {"pointer"}
    assert bool(list(objections.grown_chains(before, after))) != is_bounded


def test_a_jump_that_becomes_a_call(llvm, tmp_path):
    source = "CALLED void next(void) { STEP; } CALLED void first(void) { STEP; next(); }"
    source += "void reset(void) { first(); STEP; }"
    before = link_image(llvm, tmp_path, source)
    after = link_image(llvm, tmp_path, source, "-fno-optimize-sibling-calls")
    assert [objection.blamed for objection in objections.lost_jumps(before, after)] == [("first",)]
    assert not list(objections.lost_jumps(after, before))
