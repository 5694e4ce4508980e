"""Finds the instructions that move the stack pointer or control.

A search reads every candidate's image. So these few instructions are picked out by their bit
patterns, in bulk, at a small part of a disassembler's cost. The tests hold them against LLVM's.
"""
