// Links the policy in. The build puts policy.bin in the working directory.
asm(".section .rodata\n"
    ".balign 8\n"
    ".globl compiler_opt_policy_begin, compiler_opt_policy_end\n"
    "compiler_opt_policy_begin:\n"
    ".incbin \"policy.bin\"\n"
    "compiler_opt_policy_end:\n"
    ".text\n");
