"""Masks keys in the WebSocket messages that a key's host sends."""

import codecs
from typing import Any

from wsproto.frame_protocol import CloseReason, FrameProtocol, Opcode, ParseFailed

from agent_repl.keys import Keys

LONGEST_FRAME_KEPT_WHOLE = 2**20
LONGEST_CONTROL_PAYLOAD = 125


class MaskedFrames:
    """A filter that masks WebSocket frames. Each is written anew, as a mask changes its length."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._reader = FrameProtocol(client=True, extensions=[])
        self._writer = FrameProtocol(client=False, extensions=[])
        self._masker = keys.byte_stream()
        self._held = bytearray()

    def feed(self, data: bytes) -> bytes:
        self._reader.receive_bytes(data)
        try:
            return b"".join(map(self._rewritten, self._reader.received_frames()))
        except ParseFailed:
            raise ConnectionError("not a WebSocket frame") from None

    def _rewritten(self, frame: Any) -> bytes | bytearray:
        if frame.opcode is Opcode.CLOSE:
            code, reason = frame.payload
            if code == CloseReason.NO_STATUS_RCVD:
                return self._writer.close()
            return self._writer.close(code, self._keys.mask(reason))
        if frame.opcode.iscontrol():
            write = self._writer.ping if frame.opcode is Opcode.PING else self._writer.pong
            return write(self._keys.mask_bytes(bytes(frame.payload))[:LONGEST_CONTROL_PAYLOAD])
        is_text = frame.opcode is Opcode.TEXT
        self._held += self._masker.feed(frame.payload.encode() if is_text else bytes(frame.payload))
        if frame.message_finished:
            self._held += self._masker.flush()
            self._masker = self._keys.byte_stream()
        elif len(self._held) < LONGEST_FRAME_KEPT_WHOLE:
            return b""
        return self._writer.send_data(self._take(is_text), frame.message_finished)

    def _take(self, is_text: bool) -> str | bytes:
        # The masker may stop inside a character, whose first bytes must then wait for the rest.
        held = bytes(self._held)
        text, length = codecs.utf_8_decode(held, "replace") if is_text else (held, len(held))
        del self._held[:length]
        return text
