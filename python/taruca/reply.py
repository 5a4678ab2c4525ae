"""A reply as it is generated."""

import ctypes
import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from taruca import _native

POLL_MILLISECONDS = 100  # Python notices Ctrl-C only between calls


@dataclass(frozen=True)
class Piece:
    kind: Literal["content", "reasoning"]
    text: str
    choice: int

    @property
    def is_answer(self) -> bool:
        return self.kind == "content" and self.choice == 0


class Reply:
    """Iterate over it for the answer's text, piece by piece. Dropping it stops the work."""

    def __init__(self, stream: _native.Handle) -> None:
        self._stream = stream
        self._reading = threading.Lock()
        self._result: dict[str, Any] | None = None

    def __iter__(self) -> Iterator[str]:
        return (piece.text for piece in self.pieces() if piece.is_answer)

    def pieces(self) -> Iterator[Piece]:
        """The pieces not yet read, of reasoning too, and of every choice."""
        while not self.finished:
            if piece := self.next_piece(POLL_MILLISECONDS):
                yield piece

    @property
    def finished(self) -> bool:
        """Whether it has been read to its end."""
        return self._result is not None

    def next_piece(self, milliseconds: int) -> Piece | None:
        """None if the time runs out, or the reply is finished."""
        event = _native.Event()
        with self._reading:  # an event's text lasts only until the next
            _native.call("stream_next", self._stream, milliseconds, ctypes.byref(event))
            text = ctypes.string_at(event.text, event.length).decode()
        if event.kind == _native.END:
            self._result = json.loads(text)
        elif event.kind in (_native.CONTENT, _native.REASONING):
            return Piece("content" if event.kind == _native.CONTENT else "reasoning", text, event.choice)
        return None

    def result(self) -> dict[str, Any]:
        """Waits for the whole reply, in OpenAI's form: with tool calls, log probabilities and usage."""
        for _ in self.pieces():
            pass
        assert self._result is not None
        return self._result

    def text(self) -> str:
        """Waits for the whole answer."""
        result = self.result()
        if "choices" not in result:  # a transcript
            return str(result["text"])
        choice = result["choices"][0]
        return str((choice["message"]["content"] or "") if "message" in choice else choice["text"])

    def cancel(self) -> None:
        """Ends the reply where it is. Any thread may call this."""
        _native.library().taruca_stream_cancel(self._stream)
