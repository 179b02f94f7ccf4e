"""Takes pastes of any size: reads them in linear time, and folds long ones in the prompt."""

import re
from typing import TextIO

from prompt_toolkit.input.posix_utils import PosixStdinReader
from prompt_toolkit.input.vt100 import Vt100Input

from agent_repl.terminal.drawing.style import counted

PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"
LONGEST_UNFOLDED = 5_000
# The two ways in which terminals report a key together with Shift, Alt or Ctrl.
MODIFIED_KEY = re.compile(r"\x1b\[(?:(\d{1,6})(?:;(\d{1,3}))?u|27;(\d{1,3});(\d{1,6})~)")
SHIFT_ENTER = "\x1b[27;2;13~"  # the form that prompt_toolkit knows
SHIFT, ALT, CTRL = 1, 2, 4
FUNCTION_KEYS = range(0xD800, 0xF900)  # numbered as characters that have no meaning
# A slow terminal's answer to the question of which pictures it can show is not typing.
LATE_REPLY = re.compile(r"\x1b\[\?[\d;]*c|\x1b\[6;\d+;\d+t|\x1b_Gi=\d+;[ -~]*\x1b\\")
FOLDED = re.compile(r"\[paste \d+: [\d,]+ lines?\]")


class _WholePastes(PosixStdinReader):
    """A reader that holds a paste until it ends, or the parser would search it at every read."""

    def __init__(self, stdin: TextIO) -> None:
        super().__init__(stdin.fileno(), encoding=stdin.encoding)
        self._pieces: list[str] = []
        self._edge = ""  # a mark may be split between two reads
        self._in_paste = False

    def read(self, count: int = 1024) -> str:
        self._pieces.append(data := super().read(count))
        recent = self._edge + data
        self._edge = recent[1 - len(PASTE_END) :]
        if PASTE_START in recent or PASTE_END in recent:
            self._in_paste = recent.rfind(PASTE_START) > recent.rfind(PASTE_END)
        elif self._in_paste:
            return ""
        data, self._pieces = "".join(self._pieces), []
        return MODIFIED_KEY.sub(_as_usual_key, LATE_REPLY.sub("", data))


def _as_usual_key(report: re.Match[str]) -> str:
    code, held = int(report[1] or report[4]), int(report[2] or report[3] or 1) - 1
    if code in FUNCTION_KEYS:
        return ""
    if code == ord("\r") and held & (SHIFT | ALT | CTRL):
        return SHIFT_ENTER
    key = chr(code & 0x1F) if held & CTRL and 64 <= code < 127 else chr(code)
    return "\x1b" * bool(held & ALT) + (key.upper() if held & SHIFT else key)


def paste_ready_input(stdin: TextIO) -> Vt100Input:
    keys = Vt100Input(stdin)
    keys.stdin_reader = _WholePastes(stdin)
    return keys


class Pastes:
    """The prompt's long pastes. Each would slow every key, so a label stands for it until sent."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._latest = ""

    def fold(self, text: str) -> str:
        text = self._latest = text.replace("\r\n", "\n").replace("\r", "\n")
        if len(text) <= LONGEST_UNFOLDED:
            return text
        label = f"[paste {len(self._texts) + 1}: {counted(len(text.splitlines()), 'line')}]"
        self._texts[label] = text
        return label

    def ends(self, text: str) -> bool:
        """Whether the end of this text was pasted, not typed."""
        return bool(self._latest) and text.endswith(self._latest)

    def unfold(self, text: str) -> str:
        texts, self._texts, self._latest = self._texts, {}, ""
        return FOLDED.sub(lambda label: texts.get(label[0], label[0]), text)
