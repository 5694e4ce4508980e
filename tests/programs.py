"""Seeded C and C++ programs that are hard on an inliner, and builds of them under the plugin."""

import dataclasses
import os
import random
import subprocess

from compiler_opt.policy import blob
from compiler_opt.toolchain.decisions import parse_logs
from compiler_opt.toolchain.plugin_build import training_plugin

LTO_FLAGS = {"none": ["-fno-lto"], "thin": ["-flto=thin"], "full": ["-flto=full"]}
LTO_FLAGS["mixed"] = [flag for flags in LTO_FLAGS.values() for flag in flags]
UNITS = 3

_COMMON = """
typedef unsigned U;
struct Wide { U word[40]; };
U fill(char *buffer, U size, U x);
U fold(struct Wide wide);
static inline U apply(U (*f)(U), U x) { return f(x); }
"""
_RUNTIME = """
__attribute__((noinline)) U fill(char *buffer, U size, U x) {
  for (U i = 0; i < size; ++i) ((volatile char *)buffer)[i] = (char)(x + i) & 63;
  return (U)buffer[x % size];
}
__attribute__((weak)) U fold(struct Wide wide) { return wide.word[0] * 3 + wide.word[39]; }
"""
_CXX = """
extern U trail;
struct Guard { U tag; Guard(U t) : tag(t) {} ~Guard() { trail = trail * 31 + tag; } };
struct Left { U value; }; struct Right { U value; char unused[20]; };
template <class T> U peek(T **p, U x) { (*p)->value += x; if (x % 13 == 0) throw x; return x; }
template <class T> U visit(U x) { T t{x}, *p = &t; Guard g(x); return peek(&p, x) + t.value; }
template <class T> U outside(T x) { return x % 7 ? x * 3 : x / 7; }
extern template U outside<U>(U);
struct Shape { virtual U area(U x) { return x + 2; } virtual ~Shape() {} };
struct Square : Shape { U area(U x) override { return x * x + 1; } };
struct Tile : Shape { U area(U x) override { return x * x + 1; } };
Shape *shape(U x);
"""
_CXX_RUNTIME = """
U trail;
template U outside<U>(U);
Shape *shape(U x) { static Shape a; static Square b; static Tile c; Shape *all[] = {&a, &b, &c};
  return all[x % 3]; }
"""
# Each of these compiles, links or gives its result only because plain -Oz inlines as it does.
_HAZARDS = """
#include <setjmp.h>
__attribute__((error("too wide"))) void too_wide(void);
__attribute__((error("not constant"))) void not_constant(void);
U defined_nowhere(U x);
static inline U field(U x, U bits) { if (bits > 8) too_wide(); return x >> bits; }
static inline U fixed(U x, U k) { if (!__builtin_constant_p(k)) not_constant(); return x + k; }
static inline U known(U x) { return __builtin_constant_p(x); }
static inline U room(char *p) { return (U)__builtin_object_size(p, 0); }
static inline int enabled(void) { return 0; }
static inline U tagged(U x, U k) { __asm__("" : "+r"(x) : "i"(k)); return x; }
U labelled(U x), calls_labelled(U x), places_differ(U x), escapes(U x);
"""
_HAZARDS_RUNTIME = """
U labelled(U x) {
  __asm__ volatile("the_only_copy:");
  U y = x * x + x / 3;
  for (U i = 0; i < x % 4; ++i) y += fill((char *)&x, 2, y) / 3 + fill((char *)&x, 3, i);
  return y * y / (x | 1) + y % 7 + (y ^ x) / 5 + (x << 3) / (y | 1);
}
U calls_labelled(U x) { return labelled(labelled(x) + 1); }
static __attribute__((noinline)) void *where(void) { return __builtin_return_address(0); }
static __attribute__((noinline)) U here(void) { return (U)(unsigned long)where() + 1; }
static __attribute__((noinline)) U there(void) { return (U)(unsigned long)where() + 1; }
U places_differ(U x) { return x + (here() != there()); }
static jmp_buf back;
static void leave(U x) { if (x % 3) longjmp(back, 1); }
U escapes(U x) { volatile U y = x; if (setjmp(back)) return y; y += 4; leave(x); return 1; }
"""
# On a Cortex-M: code that runs from RAM while the MPU forbids flash, with helpers that both use.
_FIRMWARE_RUNTIME = """
#define MPU ((volatile U *)0xE000ED94)
#define SET_MPU(on) do { MPU[0] = on; __asm__ volatile("dsb; isb" ::: "memory"); } while (0)
static inline U stir(U x) { return x * 5 + 1; }
static inline U stir_twice(U x) { return stir(x) ^ 9; }
__attribute__((section(".ram"))) U erase(U x) {
  SET_MPU(5);
  for (U i = 0; i < x % 5; ++i) x += stir_twice(x) / 3 + stir(i) % (x | 1) + (x >> 3) * (x >> 7);
  SET_MPU(0);
  return x;
}
extern char ram_start[], ram_end[], ram_image[], stack_top[];
static void host(U call, const void *argument) {
  register U r0 __asm__("r0") = call;
  register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}
static void show(U x) {
  char text[10] = "00000000\\n";
  x = erase(stir_twice(x)) + erase(stir(x));
  for (int i = 0; i < 8; ++i) text[i] += x >> 4 * i & 15;
  host(4, text);
}
int main(int n, char **v);
static void fault(void) { host(0x18, 0); }
void reset(void) {
  for (volatile char *p = ram_start; p < ram_end; ++p) *p = ram_image[p - ram_start];
  MPU[2] = 16, MPU[3] = 1 << 28 | 3 << 24 | 21 << 1 | 1;
  main(1, 0);
  host(0x18, (void *)0x20026);
}
__attribute__((used, section(".vectors"))) void *vectors[] = {stack_top, reset, fault, fault};
"""
_FIRMWARE_SCRIPT = """
ENTRY(reset)
MEMORY { flash : ORIGIN = 0, LENGTH = 4M   ram : ORIGIN = 0x20000000, LENGTH = 4M }
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text* .rodata*) } > flash
  .ram : { ram_start = .; *(.ram .data* .bss*) ram_end = .; } > ram AT > flash
  /DISCARD/ : { *(.ARM.exidx*) }
}
ram_image = LOADADDR(.ram);
stack_top = ORIGIN(ram) + LENGTH(ram);
"""
_PICOLIBC = "/usr/lib/picolibc/arm-none-eabi"
CORTEX_M = (
    *("--target=thumbv7m-none-eabi", "-fshort-enums", f"-isystem{_PICOLIBC}/include"),
    *("-nostdlib", "-Wl,-T,image.ld", f"-Wl,{_PICOLIBC}/lib/thumb/v7-m/nofp/libc.a"),
)
_GNU_INLINE = "extern inline __attribute__((gnu_inline))"


def generate(seed, cxx, cfi=False, firmware=False):
    """{file name: text}. The program prints numbers that depend on every function in it."""
    chance = random.Random(seed)
    header = [_COMMON + _HAZARDS + _CXX * cxx]
    runtime = [_RUNTIME + _HAZARDS_RUNTIME + _CXX_RUNTIME * cxx]

    # These have no definition anywhere, so the program links only if they are all inlined.
    undefined = []
    for i in range(4):
        inner = f"{chance.choice(undefined)}(x)" if i else "x"
        linkage = _GNU_INLINE if cxx or i % 2 else "inline"
        header.append(f"{linkage} U tiny{i}(U x) {{ return {inner} ^ {chance.randrange(99)}; }}")
        undefined.append(f"tiny{i}")
    # CFI refers to every function whose address is taken, so there plain -Oz needs a definition.
    header.append(f"#define APPLY_TINY(f, x) {'f(x)' if cfi else 'apply(f, x)'}")

    shared = []
    for i in range(10):
        linkage = chance.choice(["inline", "inline", "static inline", "static", "weak", "always"])
        # C lets an inline function with external linkage refer to nothing static.
        visible = [n for n, kind in shared if cxx or linkage != "inline" or kind == "inline"]
        body = _body(chance, visible, undefined, cxx, statics=cxx or linkage != "inline")
        spelling = {
            "weak": "__attribute__((weak))",
            "always": "static inline __attribute__((always_inline))",
        }
        header.append(f"{spelling.get(linkage, linkage)} U shared{i}(U x) {body}")
        if linkage == "inline" and not cxx:
            runtime.append(f"extern U shared{i}(U);")
        shared.append((f"shared{i}", linkage))

    suffix = "cpp" if cxx else "c"
    files, known = {}, [name for name, _ in shared]
    for unit in range(UNITS):
        header.append(f"U entry{unit}(U x);")
        files[f"unit{unit}.{suffix}"] = _unit(chance, unit, known, undefined, cxx)
        known = [*known, f"entry{unit}"]
    calls = "".join(
        f"try {{ show(entry{u}(x)); }} catch (U thrown) {{ show(thrown); }} show(trail);"
        if cxx
        else f"show(entry{u}(x));"
        for u in range(UNITS)
    )
    hosted = 'static void show(U x) { __builtin_printf("%u\\n", x); }'
    runtime.append(_FIRMWARE_RUNTIME if firmware else hosted)
    runtime.append(f"int main(int n, char **v) {{ for (U x = n; x < 30; ++x) {{ {calls} }} }}\n")
    files[f"unit0.{suffix}"] += "\n".join(runtime)
    files |= {"image.ld": _FIRMWARE_SCRIPT} if firmware else {}
    return {**files, "program.h": "\n".join(header) + "\n"}


def _unit(chance, unit, known, undefined, cxx):
    lines, names = ['#include "program.h"'], list(known)
    # Frames are compared by name, so only the small `note` and `spin` have namesakes elsewhere.
    lines += [f"#define {n} {n}_{unit}" for n in ("odd", "even")]
    lines += [f"#define {n}{i} {n}{i}_{unit}" for n in ("own", "twin") for i in range(6)]
    for i in range(6):
        body = _body(chance, names[-8:], undefined, cxx)
        lines += [f"static U own{i}(U x) {body}", f"static U twin{i}(U x) {body}"]
        names += [f"own{i}", f"twin{i}"]
    first, second, third = chance.sample(names[-12:], 3)
    same = chance.randrange(6)
    lines.append(f"""
static U odd(U n, U x);
static U even(U n, U x) {{ return n ? odd(n - 1, x) * 3 + odd(n / 2, x) / 5 : {first}(x); }}
static U odd(U n, U x) {{ return n ? even(n - 1, x + 1) / 3 : {second}(x); }}
static U note(U x) {{
  char b[8];
  return fill(b, 8, fill(b, 7, fill(b, 6, fill(b, 5, x))));
}}
static U spin(U n, U x) {{ return n ? spin(n - 1, x + note(n)) : x; }}
static U (*volatile table[])(U) = {{own{same}, twin{same}}};
U entry{unit}(U x) {{
  U deep = x == 1 ? spin(300000, x) : note(x);
  return deep + (table[0] == table[1]) + table[x & 1](x) + even(x % 4, x) + {third}(x) + own5(x);
}}
""")
    return "\n".join(lines)


def _body(chance, callable_, undefined, cxx, statics=True):
    def call():
        return f"{chance.choice(callable_ + undefined[:1])}(x + {chance.randrange(5)})"

    def statement():
        size, k = chance.choice([8, 40, 100, 150, 600, 4000]), chance.randrange(2, 9)
        options = [
            f"x = x * {k} + {call()};",
            f"if (x % {k}) x ^= {call()}; else x += {k};",
            f"{{ char b[{size}]; x += fill(b, sizeof b, x); }}",
            f"{{ struct Wide w = {{{{x}}}}; w.word[39] = {k}; x = fold(w); }}",
            f"switch (x % 11) {{ case {k}: x = {call()}; break; case {k + 1}: x /= 3; }}",
            f"x += {chance.choice(undefined)}(x);",
        ]
        if statics:
            options.append(f"x -= APPLY_TINY({chance.choice(undefined)}, x);")
            options += [f"x -= apply({name}, x);" for name in callable_[-1:]]
        if statics and chance.random() < 0.25:
            options = [
                f"x += field(x, {k}) + fixed(x, {k});",
                f"x += known({k}) + tagged(x, {k});",
                f"{{ char b[{size}]; x += room(b); }}",
                "if (enabled()) x = defined_nowhere(x);",
                f"x += {chance.choice(['calls_labelled', 'places_differ', 'escapes'])}(x);",
            ]
        elif cxx:
            options += [
                f"{{ Guard g({k}); x += {call()}; }}",
                f"try {{ x += {call()}; }} catch (U thrown) {{ x ^= thrown; }}",
                f"x += visit<{chance.choice(['Left', 'Right'])}>(x);",
                "x += shape(x)->area(x) + outside(x);",
            ]
        return chance.choice(options)

    return f"{{ {' '.join(statement() for _ in range(chance.randint(1, 3)))} return x; }}"


@dataclasses.dataclass
class Program:
    """Sources in a folder, built by the clang driver and lld as a user would."""

    llvm: object
    folder: object
    files: dict
    lto: str = "none"
    flags: tuple = ()

    def __post_init__(self):
        for name, text in self.files.items():
            (self.folder / name).write_text(text)
        self.binary = self.folder / "program"

    def build(self, model=None, *, seed=None, forced=(), link=()):
        """Returns the binary's bytes. `model` is a policy or a blob; None is plain clang."""
        env, compile_, link = dict(os.environ), [], list(link)
        if model is not None:
            data = model if isinstance(model, bytes) else blob.encode(model)
            for name, value in (("MODEL", data), ("FORCED", blob.encode_forced(forced))):
                (self.folder / name).write_bytes(value)
                env |= {f"COMPILER_OPT_{name}": name} if value else {}
            env |= {} if seed is None else {"COMPILER_OPT_SEED": str(seed)}
            compile_.append(f"-fpass-plugin={training_plugin(self.llvm)}")
            link.append(f"-Wl,--load-pass-plugin={training_plugin(self.llvm)}")

        def run(log, driver, *arguments):
            (self.folder / log).unlink(missing_ok=True)
            command = [self.llvm.tool(driver), "-Oz", "-w", *self.flags, *arguments]
            logging = {**env, "COMPILER_OPT_LOG": log}
            done = subprocess.run(command, cwd=self.folder, env=logging, capture_output=True)
            assert done.returncode == 0, done.stderr.decode()

        sources = [name for name in self.files if not name.endswith((".h", ".ld"))]
        kinds = LTO_FLAGS[self.lto]
        for at, name in enumerate(sources):
            own = [kinds[at % len(kinds)], "-fstack-size-section", "-c", name, "-o", f"{name}.o"]
            run(f"{name}.log", "clang", *compile_, *own)
        link += [kinds[-1], "-fuse-ld=lld", "-Wl,-mllvm=-stack-size-section", "-o", "program"]
        driver = "clang++" if sources[0].endswith(".cpp") else "clang"
        run("link.log", driver, *(f"{name}.o" for name in sources), *link)
        return self.binary.read_bytes()

    def output(self):
        command = [self.binary]
        if CORTEX_M[0] in self.flags:
            command = ["qemu-system-arm", "-M", "mps2-an385", "-kernel", self.binary]
            command += ["-display", "none", "-nic", "none", "-chardev", "stdio,id=out"]
            command += ["-semihosting-config", "enable=on,chardev=out"]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, f"the program ended with status {done.returncode}"
        return done.stdout

    def logs(self):
        """The decisions of the last build's compiles and link."""
        paths = sorted(self.folder.glob("*.log"))
        return [log for path in paths for log in parse_logs(path.read_bytes())]

    def log(self, name="link"):
        return (self.folder / f"{name}.log").read_bytes()
