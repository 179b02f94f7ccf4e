"""Compiles rules about system calls to a seccomp filter, and installs it."""

from __future__ import annotations

import ctypes
import errno
import struct

from agent_repl.kernel.confine.syscalls import ARCHITECTURE, NEWEST_KNOWN, NUMBERS, syscall

ALLOW = 0x7FFF0000
ASK_WARDEN = 0x7FC00000
FAIL_WITH = 0x00050000  # add an errno; with none the call does nothing, and succeeds
KILL = 0x80000000
ASK_IF_KERNEL = -1  # ask the warden if the call comes from the kernel's C library, or else allow it

SET_MODE_FILTER = 1
NEW_LISTENER = 8
WAIT_KILLABLE = 32

LOAD, AND, SUBTRACT, IF_EQUAL, IF_ABOVE, RETURN = 0x20, 0x54, 0x14, 0x15, 0x25, 0x06
NUMBER_AT, ARCHITECTURE_AT, ADDRESS_AT, ARGUMENTS_AT = 0, 4, 8, 16

Condition = tuple[int, int, int]  # the arguments' word at this offset, under a mask, has this value
Rule = tuple[str, int, tuple[Condition, ...]]

_instruction = struct.Struct("HBBI").pack


def rule(calls: str, action: int, *conditions: Condition) -> Rule:
    return calls, action, conditions


def equals(argument: int, value: int, mask: int = 0xFFFFFFFF) -> Condition:
    return 8 * argument, mask, value & mask


def has(argument: int, bits: int) -> Condition:
    return 8 * argument, bits, bits


def is_below(argument: int, power_of_two: int) -> Condition:
    """For limits from 2**32 up. The other conditions see only an argument's low half."""
    return 8 * argument + 4, 2**32 - (power_of_two >> 32), 0


def install(rules: list[Rule], libc: range = range(0)) -> int | None:
    """The first rule that fits decides. Return the warden's descriptor, if a rule asks it."""
    program = _compile(rules, libc)
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))

    def load(flags: int) -> int:
        return syscall("seccomp", SET_MODE_FILTER, flags, header)

    if all(action != ASK_WARDEN for _calls, action, _conditions in rules):
        load(0)
        return None
    try:
        return load(NEW_LISTENER | WAIT_KILLABLE)
    except OSError:  # before Linux 5.19
        return load(NEW_LISTENER)


def _compile(rules: list[Rule], libc: range) -> bytes:
    ask_if_kernel = [
        _instruction(LOAD, 0, 0, ADDRESS_AT + 4),
        _instruction(IF_EQUAL, 1, 0, libc.start >> 32),
        _instruction(IF_EQUAL, 0, 4, libc.stop >> 32),
        _instruction(LOAD, 0, 0, ADDRESS_AT),
        _instruction(SUBTRACT, 0, 0, libc.start & 0xFFFFFFFF),
        _instruction(IF_ABOVE, 1, 0, len(libc)),
        _instruction(RETURN, 0, 0, ASK_WARDEN),
        _instruction(RETURN, 0, 0, ALLOW),
    ]
    program = [
        _instruction(LOAD, 0, 0, ARCHITECTURE_AT),
        _instruction(IF_EQUAL, 1, 0, ARCHITECTURE),
        _instruction(RETURN, 0, 0, KILL),
        _instruction(LOAD, 0, 0, NUMBER_AT),
        _instruction(IF_ABOVE, 0, 1, NEWEST_KNOWN),
        _instruction(RETURN, 0, 0, FAIL_WITH + errno.ENOSYS),
    ]
    for calls, action, conditions in rules:
        body = [*ask_if_kernel] if action == ASK_IF_KERNEL else [_instruction(RETURN, 0, 0, action)]
        for offset, mask, value in conditions:
            body[:0] = [
                _instruction(LOAD, 0, 0, ARGUMENTS_AT + offset),
                _instruction(AND, 0, 0, mask),
                _instruction(IF_EQUAL, 0, len(body), value),
            ]
        if conditions:
            body.append(_instruction(LOAD, 0, 0, NUMBER_AT))
        for name in calls.split():
            if name in NUMBERS:
                program += [_instruction(IF_EQUAL, 0, len(body), NUMBERS[name]), *body]
    return b"".join([*program, _instruction(RETURN, 0, 0, ALLOW)])
