"""What takes a key's place in text: a stand-in, which the gate swaps back, or a one-way mask."""

import zlib

LONGEST_NAME = 64
STAND_IN_PREFIX = "standin_"
STAND_IN = STAND_IN_PREFIX + r"([A-Za-z0-9_]{1,64}?)_[0-9a-f]{8}"
MASK_PREFIX = "[masked "


def stand_in(name: str) -> str:
    # It depends on the name alone, so a skill that quotes it still works when the key is replaced.
    return f"{STAND_IN_PREFIX}{name}_{zlib.crc32(name.encode()):08x}"


def one_way_mask(name: str) -> str:
    return f"{MASK_PREFIX}{name}]"


def count_marks(text: str) -> int:
    return text.count(MASK_PREFIX) + text.count(STAND_IN_PREFIX)
