"""Models and replies for asyncio. No call here blocks the event loop."""

import asyncio
import os
import threading
from array import array
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any

from taruca.model import Model
from taruca.reply import Piece, Reply

# Looking costs microseconds. Waiting would take a thread for each reply, of the few that a loop has.
POLL_SECONDS = 0.005


class AsyncReply:
    """As Reply. Cancelling the task that reads it stops the work, and so does leaving a loop over it."""

    def __init__(self, reply: Reply) -> None:
        self._held = [reply]

    async def __aiter__(self) -> AsyncIterator[str]:
        async for piece in self.pieces():
            if piece.is_answer:
                yield piece.text

    async def pieces(self) -> AsyncIterator[Piece]:
        """The pieces not yet read, of reasoning too, and of every choice."""
        try:
            while not self._held[0].finished:
                if piece := self._held[0].next_piece(0):
                    yield piece
                await asyncio.sleep(0 if piece or self._held[0].finished else POLL_SECONDS)
        finally:
            self.cancel()

    async def result(self) -> dict[str, Any]:
        """Waits for the whole reply, in OpenAI's form."""
        async for _ in self.pieces():
            pass
        return self._held[0].result()

    async def text(self) -> str:
        """Waits for the whole answer."""
        await self.result()
        return self._held[0].text()

    def cancel(self) -> None:
        """Ends the reply where it is. Any thread may call this."""
        for reply in self._held:
            reply.cancel()

    def __del__(self) -> None:
        # Freeing a stream may wait for the engine's step, or unload the model.
        self.cancel()
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return
        threading.Thread(target=self._held.clear).start()


class AsyncModel:
    """As Model, with calls to await. `await AsyncModel.load(...)` makes one, or it wraps a Model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.context_length = model.context_length
        self.vocabulary_size = model.vocabulary_size

    @classmethod
    async def load(cls, name: str | os.PathLike[str], **options: object) -> "AsyncModel":
        return cls(await asyncio.to_thread(Model, name, **options))

    async def chat(self, messages: str | Sequence[Mapping[str, Any]], **fields: Any) -> AsyncReply:
        return await asyncio.to_thread(lambda: AsyncReply(self._model.chat(messages, **fields)))

    async def complete(self, prompt: str | Sequence[int], **fields: Any) -> AsyncReply:
        return await asyncio.to_thread(lambda: AsyncReply(self._model.complete(prompt, **fields)))

    async def transcribe(self, audio: str | os.PathLike[str] | bytes, **fields: Any) -> AsyncReply:
        return await asyncio.to_thread(lambda: AsyncReply(self._model.transcribe(audio, **fields)))

    async def tokenize(
        self, text: str, *, add_special: bool = True, parse_special: bool = False
    ) -> list[int]:
        return await asyncio.to_thread(
            self._model.tokenize, text, add_special=add_special, parse_special=parse_special
        )

    async def detokenize(self, tokens: Sequence[int]) -> str:
        return await asyncio.to_thread(self._model.detokenize, tokens)

    async def logits(self, tokens: Sequence[int]) -> "array[float]":
        return await asyncio.to_thread(self._model.logits, tokens)

    async def embed(self, texts: str | Iterable[str | Sequence[int]], **fields: Any) -> "list[array[float]]":
        return await asyncio.to_thread(self._model.embed, texts, **fields)

    async def rerank(self, query: str, documents: Iterable[str], **fields: Any) -> list[float]:
        return await asyncio.to_thread(self._model.rerank, query, documents, **fields)

    async def close(self) -> None:
        """Frees the model's memory, once its replies are dropped too."""
        await asyncio.to_thread(self._model.close)

    async def __aenter__(self) -> "AsyncModel":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
