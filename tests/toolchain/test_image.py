"""What is read from machine code agrees with LLVM's tools, with GCC's, and with a real run."""

import itertools
import random
import re
import subprocess

import pytest
from builds import run
from images import CORTEX_M3, index, link_image, names

from compiler_opt.toolchain.elf import Elf
from compiler_opt.toolchain.image.bodies import Body
from compiler_opt.toolchain.image.chains import Chains
from compiler_opt.toolchain.image.layout import source_name
from compiler_opt.toolchain.image.reader import Image

RV32 = ("-march=rv32imac", "-mabi=ilp32")
TARGETS = {
    "m0": ("--target=thumbv6m-none-eabi",),
    "m4": ("--target=thumbv7em-none-eabihf", "-fomit-frame-pointer"),
    "a32": ("--target=armv7a-none-eabihf", "-O2"),
    "a64": ("--target=aarch64-none-elf",),
    "rv32": ("--target=riscv32", "-march=rv32imafc"),
    "zcmp": ("--target=riscv32", "-march=rv32imaf_zcmp"),
    "rv64": ("--target=riscv64", "-march=rv64gc", "-mno-relax", "-Os"),
    "x86": ("--target=x86_64-none-elf", "-Os", "-mno-red-zone", "-fomit-frame-pointer"),
}
SHAPES = """
volatile int port;
CALLED int leaf(int x) { LOCALS(8); return x + port; }
CALLED int small(int x) { LOCALS(24); return leaf(x) + 1; }
CALLED int medium(int x) { LOCALS(1020); return small(x) + 1; }
CALLED int large(int x) { LOCALS(4100); return x ? medium(x) + 1 : leaf(x) * 3; }
CALLED int huge(int x) { LOCALS(70000); return large(x) + 1; }
CALLED int many(int x, ...) {
  __builtin_va_list rest;
  __builtin_va_start(rest, x);
  return small(__builtin_va_arg(rest, int)) + 1;
}
CALLED int jumps(int x) { return medium(x + 1); }
CALLED void chooses(int x) {
  switch (x) {
  case 0: port = 3; break;       case 1: port += 5; break;      case 2: port ^= 7; break;
  case 3: port = port; break;    case 4: port &= 11; break;     case 5: port |= 13; break;
  case 6: port <<= 2; break;     case 7: port >>= 3; break;     case 8: port = -port; break;
  case 9: port = ~port; break;   case 10: port -= 17; break;    case 11: port *= port; break;
  }
}
CALLED int task(int x) { return leaf(x) + 2; }
int (*volatile hook)(int) = task;
CALLED int dispatches(int x) { return hook(x) + 1; }
CALLED int forwards(int x) { return hook(x); }
CALLED int recurses(int x) { return x ? recurses(x - 1) ^ recurses(x >> 1) * port : 1; }
CALLED int grows(int x) { LOCALS(x); return leaf(x) + 1; }
void reset(void) { port = huge(1) + many(1, 2) + jumps(1) + task(1); chooses(port); }
"""
MEASURES_ITSELF = """
volatile unsigned port;
#define WORK(x) do { port = port * 7 + 1; port ^= x; port = port * 9 + 3; port += port; } while (0)
CALLED void bottom(int x) { volatile char all[52]; for (int i = 0; i < 52; ++i) all[i] = x; }
IN(".ram") void far(int x) { LOCALS(40); bottom(x); WORK(x); }
CALLED void jumps(int x) { WORK(x); far(x + 1); }
CALLED void shallow(int x) { LOCALS(60); WORK(x); }
CALLED void job(int x) { LOCALS(300); shallow(x); WORK(x); jumps(x); WORK(x); }
static void host(unsigned call, const void *argument) {
  register unsigned r0 __asm__("r0") = call;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}
void reset(void) {
  volatile char *top, *low;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (low = top - 2000; low < top; ++low) *low = 0x55;
  job(port);
  for (low = top - 2000; *low == 0x55;) ++low;
  unsigned status[] = {0x20026, (top - low + 7) / 8};
  host(0x20, status);
}
__attribute__((section(".vectors"))) void *vectors[] = {(void *)0x20010000, reset};
"""


def rv32_libgcc():
    return run("riscv64-unknown-elf-gcc", *RV32, "-print-libgcc-file-name").strip()


@pytest.fixture(scope="module", params=TARGETS)
def shapes(request, llvm, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return link_image(llvm, folder, SHAPES, *TARGETS[request.param]), folder / "image"


def test_frames_are_those_that_the_compiler_recorded(shapes):
    image, path = shapes
    recorded = {name.decode(): size for name, size in Elf(path.read_bytes()).frames().items()}
    assert recorded["huge"] >= 70000
    for name, size in recorded.items():
        if "OUTLINED" not in name:
            body = image.bodies[index(image, name)]
            outlined = not image.fragments.isdisjoint(body.sites)  # it may save the return address
            assert size <= body.frame <= size + 16 * outlined, name


def test_the_deepest_chain_is_followed(shapes):
    image, _ = shapes
    chain = image.chains.chain(reset := index(image, "reset"))
    path = ["reset", "huge", "large", "medium", "small", "leaf"]
    assert [image.functions[function].name for function, _ in chain] == path
    assert 0 <= image.chains.depth(reset) - (70000 + 4100 + 1020 + 24) < 250
    assert image.chains.gaps[reset] == {}


def test_what_the_code_does_not_show_is_marked(shapes):
    image, _ = shapes
    gaps = {f.name: [*image.chains.gaps[at]] for at, f in enumerate(image.functions)}
    assert {name: kinds for name, kinds in gaps.items() if kinds} == {
        "dispatches": ["pointer"],
        "forwards": ["pointer"],
        "recurses": ["recursion"],
        "grows": ["variable frame"],
    }
    assert names(image, image.entries) == {
        *("reset", "task", "dispatches", "forwards", "recurses", "grows")
    }


@pytest.mark.parametrize("target", ["m4", "a64", "rv32", "x86"])
def test_a_tail_call_holds_no_stack(llvm, tmp_path, target):
    image = link_image(llvm, tmp_path, SHAPES, *TARGETS[target])
    assert image.bodies[index(image, "jumps")].calls == {index(image, "medium"): 0}


@pytest.mark.parametrize("flags", [CORTEX_M3, TARGETS["m0"], (*TARGETS["m4"], "-mfloat-abi=soft")])
def test_a_run_uses_just_the_stack_that_was_read(llvm, tmp_path, flags):
    image = link_image(llvm, tmp_path, MEASURES_ITSELF, *flags)
    assert any("Thunk" in name for name in names(image, image.fragments))
    board = ["qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-nic", "none"]
    done = subprocess.run([*board, "-semihosting", "-kernel", tmp_path / "image"], timeout=60)
    assert 8 * done.returncode == pytest.approx(image.chains.depth(index(image, "job")), abs=8)


@pytest.mark.parametrize(
    "library",
    [
        "/usr/lib/picolibc/arm-none-eabi/lib/thumb/v6-m/nofp/libc.a",
        "/usr/lib/picolibc/arm-none-eabi/lib/thumb/v7e-m+fp/hard/libc.a",
        "/usr/lib/picolibc/arm-none-eabi/lib/libc.a",
        "/usr/lib/picolibc/riscv64-unknown-elf/lib/rv32imac/ilp32/libc.a",
        "/usr/lib/gcc-cross/aarch64-linux-gnu/12/libsupc++.a",
        "/usr/lib/gcc/x86_64-linux-gnu/12/libsupc++.a",
    ],
)
def test_a_library_from_gcc_is_read_as_llvms_tools_read_it(llvm, tmp_path, library):
    path, partial = tmp_path / "image", ("--unresolved-symbols=ignore-all", "--noinhibit-exec")
    inputs = ["--whole-archive", library, "--no-whole-archive"]
    inputs += [rv32_libgcc()] if "riscv" in library else []
    run(llvm.tool("ld.lld"), "-e0", "-zmuldefs", *partial, *inputs, "-o", path)
    image = Image(path.read_bytes())
    at = image.layout.function_at

    listing = run(llvm.tool("llvm-objdump"), "-d", "--no-show-raw-insn", path)
    branch = r"(?m)^ *(\w+):\s+(?:b|j|c\.j|call|cb|tb)\S*\s.*?0x(\w+) <[^+>]*>"
    calls = {(at(int(a, 16)), at(int(b, 16))) for a, b in re.findall(branch, listing)}
    calls = {(a, b) for a, b in calls if a != b and {a, b}.isdisjoint({None, *image.fragments})}
    assert len(calls) > 200
    assert [(a, b) for a, b in calls if b not in image.bodies[a].calls] == []

    frames = {}
    for entry in run(llvm.tool("llvm-dwarfdump"), "--debug-frame", path).split(" FDE ")[1:]:
        function = at(int(re.search(r"pc=(\w+)", entry)[1], 16))
        rows = re.findall(r"0x\w+: CFA=(\w+)(\+\d+)?", entry)
        if function is not None and len({register for register, _ in rows}) == 1:
            offsets = [int(offset or 0) for _, offset in rows]
            frames[function] = max(offsets) - 8 * ("x86" in library)  # its return address
    whole = {f for f in frames if f not in image.fragments and not image.bodies[f].calls_pointer}
    assert len(whole) > 40
    assert names(image, (f for f in whole if image.bodies[f].frame != frames[f])) == set()


@pytest.mark.parametrize("target", ["m0", "m4", "a32", "a64", "rv32"])
def test_a_register_that_held_a_constant_may_come_to_hold_a_pointer(llvm, tmp_path, target):
    source = """
    volatile int port;
    CALLED void one(void) { port = 1; }
    CALLED void two(void) { port = 2; }
    void picks(int x) { (x ? one : two)(); STEP; }
    typedef void Step(void **, int *, int);
    void threads(void **next, int *state) { ((Step *)*next)(next + 1, state, state[4000]); STEP; }
    void reset(void) {}
    """
    image = link_image(llvm, tmp_path, source, *TARGETS[target])
    for body in (image.bodies[index(image, name)] for name in ("picks", "threads")):
        assert body.calls_pointer and not body.calls


def test_padding_after_assembly_is_no_call(llvm, tmp_path):
    source = r"""
    void reset(void) { __asm__(".rept 60; nop; .endr"); }
    __asm__(".section .text.zz,\"ax\"; .thumb_func; bare: bx lr");
    __asm__(".section .text.zzz,\"ax\"; .balign 16; .thumb_func; after: bx lr");
    """
    image = link_image(llvm, tmp_path, source, script="SECTIONS { .text : { *(SORT(.text*)) } }")
    bare = image.functions[index(image, "bare")]
    assert bare.end - bare.start > 2 and not image.bodies[index(image, "bare")].sites


def test_registers_that_a_routine_saves_count_for_its_caller(llvm, tmp_path):
    flags = ("--target=riscv32", *RV32, "-msave-restore")
    image = link_image(llvm, tmp_path, SHAPES, *flags, rv32_libgcc())
    body = image.bodies[index(image, "task")]
    assert any("save" in name for name in names(image, body.sites))
    assert (body.frame, body.calls) == (16, {index(image, "leaf"): 16})


def test_an_unknown_instruction_set_has_places_but_no_chains(llvm, tmp_path):
    source = 'IN(".ram") void fast(void) { STEP; } void reset(void) { fast(); STEP; }'
    image = link_image(llvm, tmp_path, source, "--target=powerpc-none-eabi")
    assert image.functions[index(image, "fast")].place == ".fast"
    assert image.entries == [] and not image.bodies[index(image, "reset")].calls


@pytest.mark.parametrize("seed", range(20))
def test_chains_agree_with_a_search_of_all_paths(seed):
    chance, count = random.Random(seed), 8
    bodies = [Body(frame=8 * chance.randrange(1, 9)) for _ in range(count)]
    for at, body in enumerate(bodies):
        callees = range(count) if seed % 2 else range(at + 1, count)
        body.calls = {to: chance.choice([0, body.frame]) for to in callees if chance.random() < 0.3}

    def paths(path):
        yield path
        for callee in bodies[path[-1]].calls.keys() - path:
            yield from paths((*path, callee))

    def held(path):
        return sum(bodies[a].calls[b] for a, b in itertools.pairwise(path))

    chains = Chains(bodies)
    for start in range(count):
        depths = {path: held(path) + bodies[path[-1]].frame for path in paths((start,))}
        way, sizes = zip(*chains.chain(start), strict=True)
        assert depths[way] == sum(sizes) == chains.depth(start)
        assert seed % 2 or chains.depth(start) == max(depths.values())
        rounds = ((*p[p.index(to) :], to) for p in depths for to in bodies[p[-1]].calls if to in p)
        assert ("recursion" in chains.gaps[start]) == any(map(held, rounds))


def test_places_are_what_the_script_tells_apart(llvm, tmp_path):
    script = """SECTIONS {
      .text.own : { *(.text.one) }
      .text : { /* no = .; */ *(.text.two) PROVIDE(z = .); . = ALIGN(2); a = ABSOLUTE(.);
                *(.text.three) end = . + 4; }
    }"""
    functions = ("one", "two", "three", "orphan", "reset")
    source = "".join(f"void {f}(void) {{ STEP; }}" for f in functions)
    image = link_image(llvm, tmp_path, source, script=script)
    places = [image.functions[index(image, name)].place for name in functions]
    assert places == [".text.own", ".text", ".text (a)", ".text", ".text"]


def test_a_function_has_one_name_in_every_build():
    symbols = (f"step{end}" for end in ("", ".llvm.81", ".2", ".isra.0.part.1"))
    assert set(map(source_name, symbols)) == {"step"}


def test_outlined_code_calls_what_its_caller_left_in_a_register(llvm, tmp_path):
    source = r"""
CALLED void deep(void) { LOCALS(200); }
CALLED void shallow(void) { STEP; }
__attribute__((naked, used)) void OUTLINED_FUNCTION_9(void) { __asm__("movs r0, #1; bx r6"); }
#define VIA(name, load) __attribute__((naked)) void name(void) { \
  __asm__("push {r6, lr};" load "; bl OUTLINED_FUNCTION_9; pop {r6, pc}; .ltorg"); }
VIA(reset, "ldr r6, =deep")
VIA(other, "ldr r6, =shallow")
VIA(unknown, "ldr r6, [r0]")
"""
    image = link_image(llvm, tmp_path, source)
    bodies = [image.bodies[index(image, name)] for name in ("reset", "other", "unknown")]
    assert [names(image, body.calls) for body in bodies] == [{"deep"}, {"shallow"}, set()]
    assert [body.calls_pointer for body in bodies] == [False, False, True]
