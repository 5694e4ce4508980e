"""Reads the calls and stack frames of a linked binary from its machine code.

Only the code tells about all of an image: GCC's objects, the C library, assembly, and what the
outliner and the linker added.

    layout         which bytes are which function, and in what place it lies
    instructions   the instructions that move the stack pointer or control, as events
    bodies         each function's frame and calls, from its events
    chains         the deepest chain of calls from each function
    reader         `Image`, which holds all of these
    objections     what one image does that another did not, and that can break a program
"""
