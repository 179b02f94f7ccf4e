"""Estimates tokens with no tokenizer: records weigh their bytes, and replies set the scale."""

from agent_repl.events import (
    AssistantMessage,
    CellResult,
    CellStarted,
    JobEnded,
    Note,
    Record,
    UserMessage,
)

MESSAGE_WEIGHT = 60
PICTURE_WEIGHT = 5_000
SHRUNK_LENGTH = 400
USUAL_RATE = 1 / 3.5


class Scale:
    """The rate between weights and tokens, learnt from the provider's own counts."""

    def __init__(self) -> None:
        self.rate = USUAL_RATE

    def calibrate(self, weight: int, tokens: int) -> None:
        # A count outside these bounds is of a request that the server cut, or of something else.
        if 1 / 8 <= tokens / weight <= 1.5:
            self.rate = tokens / weight

    def tokens(self, weight: float) -> int:
        return round(weight * self.rate)

    def weight(self, tokens: float) -> int:
        return round(tokens / self.rate)


def clip(text: str, size: int) -> str:
    """Keep the head and the tail, about `size` bytes in all."""
    data = text.encode()
    if len(data) <= size + 60:
        return text
    half = max(size // 2, 1)
    head, tail = data[:half].decode(errors="ignore"), data[-half:].decode(errors="ignore")
    return f"{head}\n[{len(text) - len(head) - len(tail):,} characters cut to save room]\n{tail}"


def result_text(result: CellResult, shrunk: bool) -> str:
    text = result.text()
    return (clip(text, SHRUNK_LENGTH) if shrunk else text) if text.strip() else "(blank output)"


def weight(record: Record, shrunk: bool = False) -> int:
    pictures = 0
    match record:
        case AssistantMessage():
            texts = [record.text + record.reasoning, *(call.code for call in record.calls)]
        case CellResult():
            texts, pictures = [result_text(record, shrunk)], 0 if shrunk else len(record.images)
        case UserMessage():
            texts, pictures = [record.text], len(record.images)
        case JobEnded():
            texts = [record.text()]
        case Note(text=text) | CellStarted(by="user", code=text):
            texts = [text]
        case _:
            return 0
    return sum(len(text.encode()) + MESSAGE_WEIGHT for text in texts) + pictures * PICTURE_WEIGHT
