"""Run language models on your own hardware.

import taruca
for text in taruca.Model("HuggingFaceTB/SmolLM2-135M-Instruct").chat("Hello!"):
    print(text, end="", flush=True)
"""

from taruca._native import Error, Overloaded, PromptTooLong
from taruca.asynchronous import AsyncModel, AsyncReply
from taruca.model import Model
from taruca.reply import Piece, Reply

__all__ = ["AsyncModel", "AsyncReply", "Error", "Model", "Overloaded", "Piece", "PromptTooLong", "Reply"]
