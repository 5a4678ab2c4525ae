"""The C interface of include/taruca/taruca.h, through ctypes. Calls release the interpreter's lock."""

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any


class Error(Exception):
    """A bad argument, request or file."""


class PromptTooLong(Error):
    """The prompt does not fit the context."""


class Overloaded(Error):
    """Too many requests are waiting."""


ERRORS_BY_STATUS: dict[int, type[Exception]] = {2: PromptTooLong, 3: Overloaded, 4: MemoryError}
NONE, CONTENT, REASONING, END = range(4)


class Event(ctypes.Structure):
    _fields_ = (("kind", c_int), ("choice", c_int32), ("text", c_void_p), ("length", c_size_t))


OUT = POINTER(c_void_p)
SIZE_OUT = POINTER(c_size_t)
TOKENS = (POINTER(c_int32), c_size_t)

# The result, and then the arguments.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "free": (None, c_void_p),
    "model_load": (c_int, c_char_p, POINTER(c_char_p), c_size_t, OUT, OUT),
    "model_free": (None, c_void_p),
    "context_length": (c_int32, c_void_p),
    "vocabulary_size": (c_int32, c_void_p),
    "tokenize": (c_int, c_void_p, c_char_p, c_size_t, c_uint32, OUT, SIZE_OUT, OUT),
    "detokenize": (c_int, c_void_p, *TOKENS, OUT, SIZE_OUT, OUT),
    "logits": (c_int, c_void_p, *TOKENS, OUT, OUT),
    "embed": (c_int, c_void_p, c_char_p, OUT, SIZE_OUT, SIZE_OUT, OUT),
    "rerank": (c_int, c_void_p, c_char_p, OUT, SIZE_OUT, OUT),
    "chat": (c_int, c_void_p, c_char_p, OUT, OUT),
    "complete": (c_int, c_void_p, c_char_p, OUT, OUT),
    "transcribe": (c_int, c_void_p, c_char_p, c_size_t, c_char_p, OUT, OUT),
    "stream_next": (c_int, c_void_p, c_int32, POINTER(Event), OUT),
    "stream_cancel": (None, c_void_p),
    "stream_free": (None, c_void_p),
}


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(os.environ.get("TARUCA_LIBRARY") or str(Path(__file__).with_name("libtaruca.so")))
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(loaded, f"taruca_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def call(name: str, *arguments: object) -> None:
    """Calls a function that can fail."""
    error = c_void_p()
    status = getattr(library(), f"taruca_{name}")(*arguments, byref(error))
    if status != 0:
        message = ctypes.string_at(error).decode(errors="replace") if error else "out of memory"
        library().taruca_free(error)
        raise ERRORS_BY_STATUS.get(status, Error)(message)


def take_bytes(memory: c_void_p, length: int) -> bytes:
    try:
        return ctypes.string_at(memory, length)
    finally:
        library().taruca_free(memory)


class Handle:
    """Frees a C handle with its last reference. A call holds one, so no thread can free what another uses."""

    def __init__(self, kind: str) -> None:
        self._as_parameter_ = c_void_p()
        self._free = getattr(library(), f"taruca_{kind}_free")

    def out(self) -> Any:
        return byref(self._as_parameter_)

    def __del__(self) -> None:
        if self._as_parameter_:
            self._free(self._as_parameter_)
