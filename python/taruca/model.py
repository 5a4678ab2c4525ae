"""A loaded model."""

import json
import os
from array import array
from collections.abc import Iterable, Mapping, Sequence
from ctypes import byref, c_char_p, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from taruca import _native
from taruca.reply import Reply


def _as_flags(options: Mapping[str, object]) -> list[bytes]:
    flags = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if isinstance(value, bool):
                flags.append(flag if value else f"{flag}=false")
            elif value is not None:
                flags += [flag, json.dumps(value) if isinstance(value, dict) else str(value)]
    return [_c_string(flag) for flag in flags]


def _c_string(text: str | os.PathLike[str]) -> bytes:
    if b"\0" in (encoded := os.fsencode(text)):
        raise _native.Error(f"{text!r} holds a NUL")
    return encoded


def _request(fields: Mapping[str, Any], **own: object) -> bytes:
    if repeated := fields.keys() & own.keys():
        raise TypeError(f"'{repeated.pop()}' is given twice")
    return json.dumps({"strict_fields": True, **fields, **own}).encode()


def _token_arguments(tokens: Sequence[int]) -> tuple[object, int]:
    checked = array("i", tokens)  # ctypes alone would wrap large numbers around
    return (c_int32 * len(checked)).from_buffer(checked), len(checked)


class Model:
    """A GGUF file, a Hugging Face folder or a hub name. Threads may share it, and then share its batches.

    Options are the flags of `taruca serve` that concern a model: Model(name, context=4096, quant="q8_0").
    An option or a field that is unknown raises Error.
    """

    def __init__(self, name: str | os.PathLike[str], **options: object) -> None:
        flags = _as_flags(options)
        handle = _native.Handle("model")
        _native.call("model_load", _c_string(name), (c_char_p * len(flags))(*flags), len(flags), handle.out())
        self._loaded: _native.Handle | None = handle
        self.context_length: int = _native.library().taruca_context_length(handle)
        self.vocabulary_size: int = _native.library().taruca_vocabulary_size(handle)

    def chat(self, messages: str | Sequence[Mapping[str, Any]], **fields: Any) -> Reply:
        """Starts a reply. A string is one user message. Fields are those of /v1/chat/completions."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self._start("chat", _request(fields, messages=[dict(message) for message in messages]))

    def complete(self, prompt: str | Sequence[int], **fields: Any) -> Reply:
        """Starts to continue a text, with no chat template. Fields are those of /v1/completions."""
        return self._start(
            "complete", _request(fields, prompt=prompt if isinstance(prompt, str) else [*prompt])
        )

    def transcribe(self, audio: str | os.PathLike[str] | bytes, **fields: Any) -> Reply:
        """Starts to transcribe a file, given its path or its bytes. The reply's pieces are its segments.

        Fields are language, prompt, temperature, seed, translate, fallback, timestamps and carry_context.
        """
        data = Path(audio).read_bytes() if isinstance(audio, str | os.PathLike) else bytes(audio)
        return self._start("transcribe", data, len(data), _request(fields))

    def tokenize(self, text: str, *, add_special: bool = True, parse_special: bool = False) -> list[int]:
        encoded, tokens, count = text.encode(), c_void_p(), c_size_t()
        flags = add_special + 2 * parse_special
        _native.call("tokenize", self._handle, encoded, len(encoded), flags, byref(tokens), byref(count))
        return array("i", _native.take_bytes(tokens, 4 * count.value)).tolist()

    def detokenize(self, tokens: Sequence[int]) -> str:
        text, length = c_void_p(), c_size_t()
        _native.call("detokenize", self._handle, *_token_arguments(tokens), byref(text), byref(length))
        return _native.take_bytes(text, length.value).decode()

    def logits(self, tokens: Sequence[int]) -> "array[float]":
        """The logits of the token that follows. numpy.asarray() takes them without a copy."""
        values = c_void_p()
        _native.call("logits", self._handle, *_token_arguments(tokens), byref(values))
        return array("f", _native.take_bytes(values, 4 * self.vocabulary_size))

    def embed(self, texts: str | Iterable[str | Sequence[int]], **fields: Any) -> "list[array[float]]":
        """A vector for each text, or with no pooling for each token. Fields are those of /v1/embeddings."""
        listed: Iterable[str | Sequence[int]] = [texts] if isinstance(texts, str) else texts
        inputs = [text if isinstance(text, str) else [*text] for text in listed]
        if not inputs:
            return []
        values, count, width = c_void_p(), c_size_t(), c_size_t()
        request = _request(fields, input=inputs)
        _native.call("embed", self._handle, request, byref(values), byref(count), byref(width))
        flat = array("f", _native.take_bytes(values, 4 * count.value * width.value))
        return [flat[start : start + width.value] for start in range(0, len(flat), width.value)]

    def rerank(self, query: str, documents: Iterable[str], **fields: Any) -> list[float]:
        """The score of each document, in their own order. Fields are those of /v1/rerank for scoring."""
        texts = [documents] if isinstance(documents, str) else [*documents]
        if not texts:
            return []
        scores, count = c_void_p(), c_size_t()
        request = _request(fields, query=query, documents=texts)
        _native.call("rerank", self._handle, request, byref(scores), byref(count))
        return array("f", _native.take_bytes(scores, 4 * count.value)).tolist()

    def close(self) -> None:
        """Frees the model's memory, once its replies are dropped too."""
        self._loaded = None

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _handle(self) -> _native.Handle:
        if (handle := self._loaded) is None:
            raise _native.Error("the model is closed")
        return handle

    def _start(self, function: str, *arguments: object) -> Reply:
        stream = _native.Handle("stream")
        _native.call(function, self._handle, *arguments, stream.out())
        return Reply(stream)
