"""Events in RISC-V code, with the compressed instructions and Zcmp's push and pop."""

from __future__ import annotations

import numpy as np

from compiler_opt.toolchain.image.instructions import events
from compiler_opt.toolchain.image.instructions.events import (
    BRANCH,
    CALL,
    GROW,
    HELPER,
    JUMP,
    MOVE_STACK,
    RETURN,
    Code,
    Events,
    Ints,
    Match,
    Section,
)

_RA, _SP, _T0, _A0 = 1, 2, 5, 10


def riscv(section: Section) -> Events:
    at, low, high = events.halfwords(section, lambda half: half & 3 == 3)
    code = Code(section, at, np.where(low & 3 == 3, high << 16 | low, low))
    _constants(code)
    _stack(code, section)
    _control(code, section)
    return code.events()


def _short(code: Code, pattern: str) -> Match:
    return code.find("." * 16 + pattern)


def _constants(code: Code) -> None:
    code.forget("." * 20 + "ddddd 0000011", "." * 20 + "ddddd 0110011")  # loads, and arithmetic
    code.write(m := _short(code, "01. ... ... .. ddd 00"), m["d"] + 8)
    code.write(m := _short(code, "01. . ddddd ..... 10"), m["d"])
    m = _short(code, "100 . ddddd sssss 10")  # c.mv, c.add
    code.write(m := m.where(m["s"] != 0), m["d"])
    code.write(code.find("." * 20 + "00001 110.111"), _A0)  # a call's result
    m = code.find("i" * 20 + "ddddd 0l10111")  # lui, auipc
    code.write(m, m["d"], (m.signed("i") << 12) + (1 - m["l"]) * m.at, whole=False)
    m = _short(code, "011 i ddddd iiiii 01")  # c.lui
    code.write(m := m.where(m["d"] != _SP), m["d"], m.signed("i") << 12, whole=False)
    m = _short(code, "00. i ddddd iiiii 01")  # c.addi
    m = m.where(m["d"] != _SP)
    small, sums = m, code.read(m, m["d"]) + m.signed("i")
    m = code.find("iiiiiiiiiiii sssss 000 ddddd 001.011")  # addi, addiw
    m = m.where(m["d"] != _SP)
    code.write(m, m["d"], np.where(m["s"], code.read(m, m["s"]), 0) + m.signed("i"))
    code.write(small, small["d"], sums)


def _stack(code: Code, section: Section) -> None:
    m = code.find("iiiiiiiiiiii sssss 000 00010 0010011")  # addi
    code.add_move(other := m.where(m["s"] != _SP), other["s"])
    begins_stack = code.words[m.index - 1] & 0xFDF == 0x117  # after lui or auipc
    code.add(m := m.where((m["s"] == _SP) & ~begins_stack), GROW, -m.signed("i"))
    code.add(m := _short(code, "000 i 00010 iiiii 01"), GROW, -m.signed("i"))
    code.add(m := _short(code, "011 a 00010 ecbbd 01"), GROW, -16 * m.signed("abcde"))
    m = code.find("0n00000 ttttt 00010 000 00010 0110011")  # add, sub
    code.add_growth(m, m["t"], 2 * m["n"] - 1)
    m = _short(code, "100 a 00010 ttttt 10")  # c.mv, c.add
    code.add_move(moves := m.where(m["a"] == 0), moves["t"])
    code.add_growth(m := m.where(m["a"] == 1), m["t"], -1)
    code.add(code.find("." * 17 + "111 00010 0010011"), MOVE_STACK)  # andi
    if b"zcmp" in section.attributes:
        m = _short(code, "101 11oo0 rrrr ii 10")  # cm.push, cm.pop, cm.popretz, cm.popret
        saved = section.word * (m["r"] - 3 + (m["r"] == 15))
        code.add(m, GROW, np.where(m["o"], -1, 1) * ((saved + 15 & ~15) + 16 * m["i"]))
        code.add(m.where(m["o"] >= 2), RETURN)


def _control(code: Code, section: Section) -> None:
    m = code.find("a dddddddddd c bbbbbbbb rrrrr 1101111")  # jal
    code.add(m, _kind(m["r"]), m.at + 2 * m.signed("abcd"))
    m = _short(code, "j01 agccbedhhhf 01")  # c.j, and c.jal, which RV64 does not have
    m = m.where((m["j"] == 1) | (section.word == 4))
    code.add(m, _kind(1 - m["j"]), m.at + 2 * m.signed("abcdefgh"))
    m = code.find("a cccccc ..... ..... ... dddd b 1100011")
    code.add(m, BRANCH, m.at + 2 * m.signed("abcd"))
    code.add(m := _short(code, "11. add ... bbeec 01"), BRANCH, m.at + 2 * m.signed("abcde"))
    for m in (
        code.find("iiiiiiiiiiii sssss 000 rrrrr 1100111"),  # jalr
        _short(code, "100 r sssss 00000 10"),  # c.jr, c.jalr
    ):
        returns = (m["r"] == 0) & ((m["s"] == _RA) | (m["s"] == _T0))
        code.add(m.where(returns), RETURN)
        m = m.where(~returns & (m["s"] != 0))
        code.add_through(m, _kind(m["r"]), m["s"], events.signed(m["i"], 12))
    code.add(code.find("00.1 0000 0010 0000 0000 0000 0111 0011"), RETURN)  # mret, sret


def _kind(link_register: Ints) -> Ints:
    return np.select([link_register == 0, link_register == _T0], [JUMP, HELPER], CALL)
