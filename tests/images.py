"""Small bare-metal images, for the tests of what is read from a link."""

from builds import run, write

from compiler_opt.toolchain.image.reader import Image

CORTEX_M3 = ("--target=thumbv7m-none-eabi",)
SCRIPT = """
ENTRY(reset)
MEMORY { flash : ORIGIN = 0, LENGTH = 1M   ram : ORIGIN = 0x20000000, LENGTH = 1M }
SECTIONS {
  .fast : { *(.ram .text.by_script) } > ram
  .text : { KEEP(*(.vectors)) *(.boot) boot_end = .; *(.text* .rodata*) } > flash
  .data : { *(.data* .sdata* .bss* .sbss*) } > ram
  /DISCARD/ : { *(.ARM.exidx* .eh_frame) }
}
"""
PRELUDE = """
#define CALLED __attribute__((noinline))
#define IN(name) __attribute__((noinline, section(name)))
#define LOCALS(size) char locals[size]; __asm__ volatile("" : : "r"(locals) : "memory")
#define STEP __asm__ volatile("nop")
"""


def link_image(llvm, folder, source, *flags, script=SCRIPT):
    """The image of one C file, which stays in `folder`/image."""
    write(folder, {"a.c": PRELUDE + source, "a.ld": script})
    common = ("-Oz", "-w", "-ffreestanding", "-ffunction-sections", "-fstack-size-section")
    flags = flags or CORTEX_M3
    run(llvm.clang, *common, *(f for f in flags if f[0] == "-"), "-c", "a.c", cwd=folder)
    libraries = (flag for flag in flags if flag[0] != "-")
    run(llvm.tool("ld.lld"), "-T", "a.ld", "a.o", *libraries, "-o", "image", cwd=folder)
    return Image((folder / "image").read_bytes(), script)


def index(image, name):
    (found,) = image.layout.named[name]
    return found


def names(image, functions):
    return {image.functions[function].name for function in functions}
