"""Real text as feeds, through a model's own tokenizer.json."""

from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
TEXTS = (
    "The quick brown fox jumps over the lazy dog.",
    "translate English to German: The house is wonderful, and the garden behind it is even better.",
    "summarize: " + " ".join((ROOT / "LICENSE").read_text(encoding="utf-8").split()),
    "def add(a, b):\n    return a + b  # 12,345.67 + 89 = ?\n\nIt was the best of times, it was the worst of times.",
)


def text_feeds(tokenizer_file, length=None, most=128):
    """With a `length`, each text is cut or padded to it."""
    from tokenizers import Tokenizer

    tokenizer, feeds = Tokenizer.from_file(str(tokenizer_file)), []
    for text in TEXTS:
        ids = tokenizer.encode(text).ids[: length or most]
        padding = [0] * ((length or len(ids)) - len(ids))
        feeds.append({"input_ids": np.array([ids + padding]), "attention_mask": np.array([[1] * len(ids) + padding])})
    return feeds
