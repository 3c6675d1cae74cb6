"""Where a sequence ends, and how much of its text is certain before that."""

import codecs
from collections.abc import Sequence

from motes_server.vocabulary import Vocabulary


class StopRule:
    """Watches one sequence, a token at a time. Engines stop at the very token that ends a step."""

    def __init__(
        self, vocabulary: Vocabulary, stop: Sequence[bytes], by_line: bool, so_far: Sequence[int]
    ) -> None:
        self._vocabulary, self._stop, self._by_line = vocabulary, stop, by_line
        self._reach = max(map(len, stop), default=1)
        self._recent = vocabulary.join(so_far) if stop else b""

    def ends_at(self, token: int) -> bool:
        piece = self._vocabulary.pieces[token]
        if token in self._vocabulary.end_tokens or (self._by_line and b"\n" in piece):
            return True
        self._recent = self._recent[-self._reach :] + piece
        return any(stop in self._recent for stop in self._stop)


def has_stopped(vocabulary: Vocabulary, stop: Sequence[bytes], token_ids: Sequence[int]) -> bool:
    data = vocabulary.join(token_ids)
    return not vocabulary.end_tokens.isdisjoint(token_ids) or any(each in data for each in stop)


def final_text(data: bytes, stop: Sequence[bytes]) -> str:
    """The text of a finished sequence: all before its first stop string."""
    end = min((data.index(each) for each in stop if each in data), default=len(data))
    return data[:end].decode(errors="replace")


def certain_text(data: bytes, stop: Sequence[bytes]) -> str:
    """The part of an unfinished sequence that its final text is sure to start with."""
    end = len(data)
    for each in stop:
        start = data.find(each[0], max(0, len(data) - len(each)))
        while start >= 0 and not each.startswith(data[start:]):
            start = data.find(each[0], start + 1)
        if start >= 0:
            end = min(end, start)
    return codecs.utf_8_decode(data[:end], "replace", False)[0]
