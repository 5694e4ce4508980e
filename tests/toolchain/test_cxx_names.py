"""Short names, checked on names that real demanglers print."""

import random
import re

import pytest
from builds import run

from compiler_opt.toolchain.cxx_names import short_forms, short_names, without_templates
from compiler_opt.toolchain.demangle import demangle

OPERATORS = ["<", "<<", "<=", "<<=", "<=>", ">", ">>", ">=", ">>=", "->*", "()", "[]", "+"]


@pytest.mark.parametrize(
    ("name", "bare"),
    [
        ("a::b<c<d>, e>::f<g>", "a::b::f"),
        ("a<b>::operator<<<c<d>>", "a::operator<<"),
        ("operator<<int>", "operator<"),
        ("operator<<(anonymous namespace)::a>", "operator<"),
        ("a<b>::operator->", "a::operator->"),
        ("a<b>::operator<=>", "a::operator<=>"),
        ("a::f[abi:cxx11]", "a::f"),
    ],
)
def test_template_arguments_are_stripped(name, bare):
    assert without_templates(name) == bare


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("std::__1::vector<int>::clear[abi:ne220108]()", "std::vector<...>::clear()"),
        (
            "f(std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >&)",
            "f(std::string&)",
        ),
        ("f(a<b<c> > const&, d<e>)", "f(a<...> const&, d<...>)"),
        ("<a::B<c> as d::E>::f", "<a::B<...> as d::E>::f"),
        (
            "(anonymous namespace)::f(" + "long_type, " * 12 + "int)::'lambda'(int)",
            "(anonymous namespace)::f(...)::'lambda'(int)",
        ),
        ("plain_c", "plain_c"),
    ],
)
def test_short_names(name, short):
    assert short_forms(name)[0] == short


@pytest.mark.parametrize(
    "expected",
    [
        {"a<int>::f()": "a<int>::f()", "a<b<c>>::f()": "a<b<...>>::f()", "g<h>()": "g<...>()"},
        {"f<a<b<c>>>()": "f<a<b<...>>>()", "f<a<d>>()": "f<a<d>>()"},
        {f"f({'long_type, ' * 10}{last})": None for last in ("int", "char")},
        {f"f<{'long_type, ' * 20}{n}>()": f"f<...>() #{n}" for n in (1, 2)},
    ],
)
def test_names_that_would_look_alike_show_what_differs(expected):
    short = short_names({name: name for name in expected})
    assert short == {name: shown or name for name, shown in expected.items()}


def test_the_destructors_of_one_class_are_numbered(llvm):
    short = short_names(demangle(["_ZN1aD2Ev", "_ZN1aD0Ev"], llvm))
    assert short == {"_ZN1aD0Ev": "a::~a() #1", "_ZN1aD2Ev": "a::~a() #2"}


@pytest.mark.parametrize("seed", range(3))
def test_no_two_symbols_get_the_same_short_name(seed):
    draw = random.Random(seed)
    names = {
        str(n): f"{draw.choice('fg')}<{argument(draw, 3)}>({argument(draw, 6)})" for n in range(300)
    }
    short = short_names(names)
    assert len(set(short.values())) == len(names)
    assert max(map(len, short.values())) <= 165


def argument(draw, depth):
    """A C++ type, nested at random."""
    if not depth:
        return draw.choice(["int", "Hidden", "const char *", "decltype(lambda)", "Box<>"])
    one, two = (argument(draw, draw.randrange(depth)) for _ in range(2))
    return draw.choice([f"Box<{one}, {two}>", f"Box<{one}({two})>", f"Box<Flag<true>, {one}>"])


@pytest.mark.parametrize("seed", range(3))
def test_generated_names_lose_their_arguments_and_nothing_else(llvm, tmp_path, seed):
    draw = random.Random(seed)
    lines = [
        "template <class...> struct Box {}; template <int> struct Flag {};",
        "struct Hidden { int n; }; auto lambda = [](int) {};",
    ]
    expected = set()
    for number in range(60):
        name = draw.choice(["method", *(f"operator{sign}" for sign in OPERATORS)])
        test = draw.choice(["<", ">", "<<", ">>", "<=", ">="])
        outer, inner = argument(draw, 4), argument(draw, 4)
        lines += [
            f"template <class> struct S{number} {{ template <class T>",
            f"  Flag<(sizeof(T) {test} 1)> {name}(Box<T> &) {{ return {{}}; }} }};",
            f"auto use{number} = &S{number}<{outer}>::{name} <{inner}>;",
        ]
        expected.add(f"Flag<...>S{number}<...>::{name}<...>(Box<...>&)")
    (tmp_path / "a.cpp").write_text("\n".join(lines))
    run(llvm.clang, "-std=c++20", "-w", "-c", "a.cpp", "-femit-all-decls", cwd=tmp_path)
    symbols = re.findall(r"_ZN\dS\d+\S+", run(llvm.tool("llvm-nm"), tmp_path / "a.o"))
    for tool in (llvm, None):  # llvm-cxxfilt, and GNU's
        names = demangle(symbols, tool).values()
        assert {short_forms(name)[0].replace(" ", "") for name in names} == expected


def test_any_text_survives():
    draw = random.Random(0)
    pieces = ["<", ">", "(", ")", "operator", " ", "a", "::", "-", "=", ",", "\n"]
    for _ in range(3000):
        name = "".join(draw.choices(pieces, k=draw.randrange(20)))
        rest = iter(name)
        assert all(character in rest for character in without_templates(name))
        if "<" not in name or ">" not in name:
            assert short_forms(name)[0] == name
