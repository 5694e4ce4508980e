/* The memory of QEMU's mps2-an386, a Cortex-M4. */
MEMORY {
  FLASH (rx) : ORIGIN = 0, LENGTH = 512K
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 512K
}
ENTRY(reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .data : { *(.data*) } > RAM AT > FLASH
  .bss : { *(.bss*) *(COMMON) . = ALIGN(8); _heap_start = .; } > RAM
  /DISCARD/ : { *(.ARM.exidx*) }
}
_data_start = ADDR(.data);
_data_load = LOADADDR(.data);
_data_size = SIZEOF(.data);
_bss_start = ADDR(.bss);
_bss_size = SIZEOF(.bss);
_stack_top = ORIGIN(RAM) + LENGTH(RAM);
