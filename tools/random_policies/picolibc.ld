/* What picolibc's start-up code asks for. ROM and RAM are given on the command line. */
ENTRY(_start)
SECTIONS {
  .text ROM : { KEEP(*(.text.init.enter .data.init.enter .init)) *(.text*) }
  .rodata : { *(.rodata* .srodata*) }
  /* QEMU loads these where they are used, so their copy to RAM is empty. */
  .data RAM : { __data_start = .; __data_source = .; *(.data* .sdata*) }
  .init_array : {
    __preinit_array_start = .; __preinit_array_end = .;
    __init_array_start = .; KEEP(*(.init_array*)) __init_array_end = .;
    __fini_array_start = .; KEEP(*(.fini_array*)) __fini_array_end = .;
  }
  .tdata : ALIGN(8) { __tls_base = .; *(.tdata*) }
  .tbss : { *(.tbss*) }
  .bss : { . += SIZEOF(.tbss); __bss_start = .; *(.bss* .sbss* COMMON) __heap_start = ALIGN(16); }
  /DISCARD/ : { *(.ARM.exidx* .eh_frame) }
}
__data_size = 0;
__bss_size = __heap_start - __bss_start;
__arm32_tls_tcb_offset = 8;
__global_pointer$ = RAM;
__heap_end = RAM + 3M;
__stack = RAM + 4M;
