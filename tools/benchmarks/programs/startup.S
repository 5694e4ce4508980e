// The vector table and reset code of a Cortex-M, which ends by semihosting.
  .syntax unified
  .thumb

  .section .vectors, "a"
  .word _stack_top, reset, fault, fault

  .text
  .global reset, semihost
  .thumb_func
reset:
  ldr r0, =_data_start
  ldr r1, =_data_load
  ldr r2, =_data_size
  bl memcpy
  ldr r0, =_bss_start
  movs r1, #0
  ldr r2, =_bss_size
  bl memset
  bl main
  ldr r1, =0x20026 // the application has ended
  b stop

  .thumb_func
fault:
  ldr r1, =0x20023 // a run-time error
stop:
  movs r0, #0x18
  .thumb_func
semihost:
  bkpt 0xab
  bx lr
