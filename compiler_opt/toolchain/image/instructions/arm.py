"""Events in the three instruction sets of Arm: Thumb, A32 and A64."""

from __future__ import annotations

import numpy as np

from compiler_opt.toolchain.image.instructions import events
from compiler_opt.toolchain.image.instructions.events import (
    BRANCH,
    CALL,
    GROW,
    JUMP,
    MOVE_STACK,
    RETURN,
    SWITCH,
    Code,
    Events,
    Match,
    Section,
    count,
    rotated,
)

_LR, _PC = 14, 15
_ALWAYS = 14  # a condition
_PADDING = 0xD4D4  # lld's; it reads as a branch, and a function with no size takes it in


def thumb(section: Section) -> Events:
    at, first, second = events.halfwords(section, lambda half: half >= 0xE800)
    code = Code(section, at, first << 16 | second)
    _thumb_constants(code, section)
    _thumb_stack(code)
    _thumb_control(code)
    conditional = np.zeros(len(at) + 4, np.bool_)
    m = code.find("1011 1111 cccc mmmm")  # it: the lowest bit set in m tells how many follow
    for after in range(1, 5):
        conditional[m.index[m["m"] & 31 >> after != 0] + after] = True
    return _under_conditions(code, conditional)


def _thumb_constants(code: Code, section: Section) -> None:
    code.forget(
        *("0110 1... .... .ddd", "0101 100. .... .ddd", "1001 1ddd .... ...."),  # ldr
        *("0100 01.0 d... .ddd", "0001 1... .... .ddd", "001. 0ddd .... ...."),  # mov, add, sub
        "1111 1000 .101 .... dddd .... .... ....",  # ldr.w
        *(f"1110 100. .1.1 .... {pair} .... ...." for pair in ("dddd ....", ".... dddd")),  # ldrd
        "1110 101. .... .... 0... dddd .... ....",  # arithmetic on registers
    )
    for several in ("1100 1... rrrr rrrr", "1110 100. .0.1 .... ...r rrrr rrrr rrrr"):  # ldm
        _forget_listed(code, code.find(several))
    code.write(code.find("1111 0... .... .... 11.. .... .... ...."), 0)  # a call's result
    m = code.find("0100 1ddd iiii iiii")  # ldr, from the literal pool
    code.write(m, m["d"], section.words_at((m.at + 4 & ~3) + 4 * m["i"], 4))
    m = code.find("1111 1000 u101 1111 dddd iiii iiii iiii")
    literal = section.words_at((m.at + 4 & ~3) + (2 * m["u"] - 1) * m["i"], 4)
    code.write(m, m["d"], literal)
    code.add(m.where(m["d"] == _PC), JUMP, literal[m["d"] == _PC])
    m = code.find("1111 0i10 0100 aaaa 0iii dddd iiii iiii")  # movw
    code.write(m, m["d"], m["ai"], whole=False)
    m = code.find("1111 0i10 1100 aaaa 0iii dddd iiii iiii")  # movt
    code.write(m, m["d"], code.read(m, m["d"]) & ~0xFFFF0000 | m["ai"] << 16)


def _forget_listed(code: Code, m: Match) -> None:
    listed = m["r"]
    for register in range(_LR):
        code.write(m.where(listed >> register & 1 == 1), register)


def _thumb_stack(code: Code) -> None:
    for push in ("1011 010r rrrr rrrr", "1110 1001 0010 1101 rrrr rrrr rrrr rrrr"):
        code.add(m := code.find(push), GROW, 4 * count(m["r"]))
    for pop in ("1011 110p rrrr rrrr", "1110 1000 1011 1101 prrr rrrr rrrr rrrr"):
        code.add(m := code.find(pop), GROW, -4 * count(m["pr"]))
        code.add(m.where(m["p"] == 1), RETURN)
    code.add(m := code.find("1011 0000 siii iiii"), GROW, (8 * m["s"] - 4) * m["i"])  # add, sub
    m = code.find("1111 0i10 s0.0 1101 0iii 1101 iiii iiii")  # addw, subw
    code.add(m, GROW, (2 * m["s"] - 1) * m["i"])
    m = code.find("1111 0r01 s0.. 1101 0rrr 1101 riii iiii")  # add.w, sub.w
    size = np.where(m["r"] < 8, m["ri"] & 255, rotated(128 | m["i"], m["r"]))
    code.add(m, GROW, (2 * m["s"] - 1) * size)
    m = code.find("1111 1000 0... 1101 tttt 1.u1 iiii iiii")  # str and ldr that write back
    code.add(m, GROW, (1 - 2 * m["u"]) * m["i"])
    code.add(m.where(m["t"] == _PC), RETURN)
    for several in ("1110 100. u11. 1101 .... ....", "1110 110. u.1. 1101 .... 101."):
        m = code.find(several + "iiii iiii")  # strd and ldrd; vpush and vpop
        code.add(m, GROW, (4 - 8 * m["u"]) * m["i"])
    code.add_growth(m := code.find("0100 0100 1mmm m101"), m["m"], -1)
    code.add_move(m := code.find("0100 0110 1mmm m101"), m["m"])
    code.add(code.find("1110 101. .... .... 0... 1101 .... ...."), MOVE_STACK)


def _thumb_control(code: Code) -> None:
    m = code.find("1111 0sii iiii iiii 1cjt kbbb bbbb bbbb")  # bl, blx, b.w
    m = m.where(m["ct"] != 0)
    offset = 2 * (m.signed("sjkib") ^ (1 - m["s"]) * (3 << 21))
    code.add(m, np.where(m["c"], CALL, JUMP), (m.at + 4 & np.where(m["t"], -1, ~3)) + offset)
    m = code.find("1111 0scc ccii iiii 10j0 kbbb bbbb bbbb")
    m = m.where(m["c"] < _ALWAYS)
    code.add(m, BRANCH, m.at + 4 + 2 * m.signed("skjib"))
    m = code.find("1101 cccc iiii iiii")
    m = m.where((m["c"] < _ALWAYS) & (m["ci"] != _PADDING & 0xFFF))
    code.add(m, BRANCH, m.at + 4 + 2 * m.signed("i"))
    code.add(m := code.find("1011 .0i1 iiii i..."), BRANCH, m.at + 4 + 2 * m["i"])  # cbz, cbnz
    code.add(m := code.find("1110 0iii iiii iiii"), JUMP, m.at + 4 + 2 * m.signed("i"))
    code.add_through(m := code.find("0100 0111 1mmm m.00"), CALL, m["m"])
    m = code.find("0100 0111 0mmm m.00")  # bx; Thumb-1 may return through a register just popped
    earlier = [code.words[np.maximum(m.index - back, 0)] >> 16 for back in (1, 2)]
    returns = (m["m"] == _LR) | (np.array(earlier) == 0xBC00 | 1 << m["m"]).any(0)
    code.add(m.where(returns), RETURN)
    code.add_through(m := m.where(~returns & (m["m"] != _PC)), JUMP, m["m"])
    code.add(m := code.find("0100 01.0 1mmm m111"), np.where(m["m"] == _LR, RETURN, SWITCH))
    code.add(code.find("1110 1000 1101 .... 1111 0000 000. ...."), SWITCH)  # tbb, tbh
    code.add(code.find("1111 1000 0101 .... 1111 0000 00.. ...."), SWITCH)  # ldr pc, [rn, rm]


def a32(section: Section) -> Events:
    code = Code.of_words(section)
    for operation in ("01.. .0.1", "0001 1010", "0000 1000"):  # ldr, mov, add
        code.forget(f".... {operation} .... dddd .... .... ....")
    _forget_listed(code, code.find(".... 100. .0.1 .... ...r rrrr rrrr rrrr"))  # ldm
    code.write(code.find(".... 1011 .... .... .... .... .... ...."), 0)  # a call's result
    m = code.find(".... 0101 u001 1111 dddd iiii iiii iiii")  # ldr, from the literal pool
    literal = section.words_at(m.at + 8 + (2 * m["u"] - 1) * m["i"], 4)
    code.write(m, m["d"], literal)
    code.add(m.where(m["d"] == _PC), JUMP, literal[m["d"] == _PC])
    m = code.find(".... 0011 0000 iiii dddd iiii iiii iiii")  # movw
    code.write(m, m["d"], m["i"], whole=False)
    m = code.find(".... 0011 0100 iiii dddd iiii iiii iiii")  # movt
    code.write(m, m["d"], code.read(m, m["d"]) & ~0xFFFF0000 | m["i"] << 16)

    m = code.find(".... 100. u01l 1101 prrr rrrr rrrr rrrr")  # push, pop
    code.add(m, GROW, (4 - 8 * m["u"]) * count(m["pr"]))
    code.add(m.where(m["lp"] == 3), RETURN)
    m = code.find(".... 010p u0w. 1101 tttt iiii iiii iiii")  # str and ldr that write back
    code.add(m := m.where(m["pw"] != 2), GROW, (1 - 2 * m["u"]) * m["i"])
    code.add(m.where(m["t"] == _PC), RETURN)
    m = code.find(".... 000p u1w0 1101 .... iiii 11.1 iiii")  # strd, ldrd
    code.add(m := m.where(m["pw"] != 2), GROW, (1 - 2 * m["u"]) * m["i"])
    m = code.find(".... 110. u.1. 1101 .... 101. iiii iiii")  # vpush, vpop
    code.add(m, GROW, (4 - 8 * m["u"]) * m["i"])
    for operation, sign in (("0010", 1), ("0100", -1)):  # sub, add
        m = code.find(f".... 001{operation}0 1101 1101 rrrr iiii iiii")
        code.add(m, GROW, sign * rotated(m["i"], 2 * m["r"]))
        m = code.find(f".... 000{operation}0 1101 1101 0000 0000 mmmm")
        code.add_growth(m, m["m"], sign)
    code.add_move(m := code.find(".... 0001 1010 0000 1101 0000 0000 mmmm"), m["m"])
    for move in ("0010 0100 1011", "0011 1100 1101", "0111 110. ...."):  # sub from fp, bic, bfc
        code.add(code.find(f".... {move} 1101 .... .... ...."), MOVE_STACK)

    m = code.find("cccc 101l iiii iiii iiii iiii iiii iiii")  # b, bl, and blx, whose l is a half
    target = m.at + 8 + 4 * m.signed("i") + 2 * (m["cl"] == 31)
    code.add(m, np.where(m["l"] | (m["c"] > _ALWAYS), CALL, JUMP), target)
    code.add_through(m := code.find(".... 0001 0010 1111 1111 1111 0011 mmmm"), CALL, m["m"])
    for jump in ("0001 0010 1111 1111 1111 0001", "0001 1010 0000 1111 0000 0000"):  # bx, mov pc
        m = code.find(f".... {jump} mmmm")
        code.add(m.where(m["m"] == _LR), RETURN)
        m = m.where(m["m"] != _LR)
        links = code.words[m.index - 1] & 0x0FFFFFFF == 0x01A0E00F  # mov lr, pc
        code.add_through(m, np.where(links, CALL, JUMP), m["m"])
    code.add(code.find(".... 0111 1001 .... 1111 .... .... ...."), SWITCH)  # ldr pc, [rn, rm]
    code.add(code.find(".... 0000 1000 .... 1111 .... .... ...."), SWITCH)  # add pc
    return _under_conditions(code, code.words >> 28 < _ALWAYS)


def _under_conditions(code: Code, conditional: np.ndarray) -> Events:
    """The events along the path that goes on: a conditional epilogue is none of them."""
    at, kinds, values = code.events()
    maybe = conditional[np.searchsorted(code.at, at)]
    kinds[maybe & (kinds == JUMP)] = BRANCH
    kept = ~(maybe & ((kinds == RETURN) | (kinds == GROW) & (values < 0)))
    return Events(at[kept], kinds[kept], values[kept])


def a64(section: Section) -> Events:
    code = Code.of_words(section)
    code.forget(
        "1111 100. 01.. .... .... .... ...d dddd",  # ldr
        *(f"1010 100. .1.. .... .{pair}" for pair in ("... .... ...d dddd", "ddd dd.. .... ....")),
        "1... 101. .... .... .... .... ...d dddd",  # arithmetic on registers, mov and csel
    )
    code.write(code.find("1001 01.. .... .... .... .... .... ...."), 0)  # a call's result
    m = code.find("0101 1000 iiii iiii iiii iiii iiid dddd")  # ldr, from the literal pool
    code.write(m, m["d"], section.words_at(m.at + 4 * m.signed("i"), 8))
    m = code.find(".101 0010 100i iiii iiii iiii iiid dddd")  # mov, of 16 bits
    code.write(m, m["d"], m["i"], whole=False)
    m = code.find("0ll1 0000 hhhh hhhh hhhh hhhh hhhd dddd")  # adr
    code.write(m, m["d"], m.at + m.signed("hl"))
    m = code.find("1ll1 0000 hhhh hhhh hhhh hhhh hhhd dddd")  # adrp
    code.write(m, m["d"], (m.at & ~0xFFF) + (m.signed("hl") << 12), whole=False)
    m = code.find("1001 0001 00ii iiii iiii iinn nnnd dddd")  # add
    code.write(m, m["d"], code.read(m, m["n"]) + m["i"])

    m = code.find("1s01 0001 0hii iiii iiii iinn nnn1 1111")  # add and sub, to sp
    code.add_move(other := m.where(m["n"] != 31), other["n"])
    code.add(m := m.where(m["n"] == 31), GROW, (2 * m["s"] - 1) * (m["i"] << 12 * m["h"]))
    m = code.find("1s00 1011 001m mmmm 0110 0011 1111 1111")
    code.add_growth(m, m["m"], 2 * m["s"] - 1)
    code.add(code.find("1001 0010 0... .... .... .... ...1 1111"), MOVE_STACK)  # and
    m = code.find("oo10 1v0. 1.ii iiii i... ..11 111. ....")  # stp and ldp that write back
    code.add(m, GROW, -m.signed("i") << 2 + np.where(m["v"], m["o"], m["o"] >> 1))
    m = code.find("..11 1.00 ..0i iiii iiii .111 111. ....")  # str and ldr that write back
    code.add(m, GROW, -m.signed("i"))

    m = code.find("l001 01ii iiii iiii iiii iiii iiii iiii")
    code.add(m, np.where(m["l"], CALL, JUMP), m.at + 4 * m.signed("i"))
    for branch in ("0101 0100 iiii i", ".011 010. iiii i", ".011 011. .... ."):  # b.cc, cbz, tbz
        m = code.find(branch + "iii iiii iiii iii. ....")
        code.add(m, BRANCH, m.at + 4 * m.signed("i"))
    m = code.find("1101 011. 00l1 1111 0000 ..nn nnn. ....")  # br, blr
    code.add_through(m, np.where(m["l"], CALL, JUMP), m["n"])
    code.add(code.find("1101 0110 0101 1111 0000 .... .... ...."), RETURN)
    return code.events()
