"""A small Cortex-M4 firmware with the habits that LTO and a change of compiler can break.

It checks itself, and ends QEMU with status 0 only if all is well.
"""

from builds import run

GCC = "arm-none-eabi-gcc"
CPU = "-mcpu=cortex-m4 -mthumb"
COMPILE = f"{CPU} -Os -ffunction-sections -fdata-sections"
LINK = "--specs=nano.specs -nostartfiles -Wl,--gc-sections,--no-warn-rwx-segments"
_STEPS = range(12)

SOURCES = {
    "flash.ld": """
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 64K  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 16K }
ENTRY(reset)
SECTIONS {
  .vectors : { KEEP(*(.vectors)) } > FLASH
  .data : { data_start = .; *eraser*(.text*) *(.data*) . = ALIGN(4); data_end = .; } > RAM AT> FLASH
  data_load = LOADADDR(.data);
  .text : { *(.text*) *(.rodata*) *(.stack*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .bss : { *(.bss*) } > RAM
  INCLUDE heap.ld
}
""",
    "heap.ld": ".heap : { PROVIDE(end = .); . += 4K; /* room; not in the file */ } > RAM",
    "vectors.c": """
#include <string.h>
extern char data_start[], data_end[], data_load[];
int main(void);
void leave(int status);
void reset(void) { memcpy(data_start, data_load, data_end - data_start); leave(main()); }
void unexpected(void) { leave(1); }
void on_fault(void) __attribute__((weak, alias("unexpected")));
void on_call(void) __attribute__((weak, alias("unexpected")));
void on_switch(void) __attribute__((weak, alias("unexpected")));
__attribute__((used, section(".vectors"))) void (*const vectors[])(void) = {
  (void (*)(void))0x20004000, reset, [3] = on_fault, [11] = on_call, [14] = on_switch};
""",
    "leave.S": """
.syntax unified
.global leave
.thumb_func
leave: bl verdict
  mov r1, r0
  movs r0, #0x18
  bkpt 0xab
""",
    "port.c": """
__attribute__((naked)) void on_switch(void) { __asm__("b next_task"); }
""",
    "tasks.c": """
volatile int calls, switches;
void on_call(void) { calls++; }
__attribute__((used)) void next_task(void) { switches++; }
int verdict(int status) { return status ? 0x20023 : 0x20026; }
""",
    "eraser.c": """
__attribute__((noinline)) unsigned erase(void) {
  unsigned here;
  __asm__ volatile("mov %0, pc" : "=r"(here));
  return here;
}
""",
    "delay.c": """
__attribute__((optimize("O0"))) void delay(void) { for (int i = 0; i < 99; i++) {} }
""",
    "filter.c": "static int scale(int x, int by) { return x * by + x % 7; }\n"
    + "".join(
        f"int step{n}(int x, int mode) {{ return mode ? scale(x, {n + 3}) / mode : x + {n}; }}\n"
        for n in _STEPS
    ),
    "main.c": "".join(f"int step{n}(int, int);\n" for n in _STEPS)
    + f"""
extern volatile int calls, switches;
unsigned erase(void);
void delay(void);
volatile int input = 5;
int main(void) {{
  __asm__ volatile("svc 0");
  *(volatile unsigned *)0xe000ed04 = 1 << 28;
  __asm__ volatile("dsb; isb");
  delay();
  int sum = {" + ".join(f"step{n}(input, 0)" for n in _STEPS)};
  return !(sum == 126 && calls == 1 && switches == 1 && erase() >= 0x20000000);
}}
""",
}
UNITS = [name for name in SOURCES if not name.endswith(".ld")]


def makefile(flags=""):
    """It links with $(LD), as many do."""
    objects = " ".join(f"{name.partition('.')[0]}.o" for name in UNITS)
    return f"""
CC = {GCC}
LD = {GCC}
firmware: {objects} ; $(LD) {COMPILE} {flags} {LINK} -T flash.ld $^ -o $@
%.o: %.c ; $(CC) {COMPILE} {flags} -c $< -o $@
%.o: %.S ; $(CC) {CPU} -c $< -o $@
""".replace(" ; ", "\n\t")


def cmake_lists(compiler=GCC, flags="", link=LINK):
    return f"""
cmake_minimum_required(VERSION 3.20)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_C_COMPILER {compiler})
project(firmware C ASM)
add_compile_options({COMPILE} {flags})
add_library(filter STATIC filter.c)
add_executable(firmware {" ".join(name for name in UNITS if name != "filter.c")})
target_link_libraries(firmware filter {COMPILE} {flags} {link})
target_link_options(firmware PRIVATE "-L${{CMAKE_SOURCE_DIR}}" -Tflash.ld)
"""


def shipped_bytes(path):
    text, data = run("arm-none-eabi-size", path).splitlines()[1].split()[:2]
    return int(text) + int(data)


def boot(image):
    board = ("qemu-system-arm", "-M", "mps2-an386", "-display", "none", "-nic", "none")
    run("timeout", "60", *board, "-semihosting", "-kernel", image)
