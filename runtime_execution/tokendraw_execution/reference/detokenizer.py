"""From a growing list of tokens to text that only ever grows."""

from collections.abc import Sequence
from typing import Any

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class Detokenizer:
    """Decodes each token once, after the piece before it, on which its leading space may depend.

    Decoding the whole list anew would not do: a byte-fallback tokenizer spells a whole run of bytes as replacement
    characters while the run's last character is incomplete, and so takes back text that has been shown. Without a
    tokenizer the text stays empty.
    """

    def __init__(self, tokenizer: Any | None, *, skip_special_tokens: bool) -> None:
        self._tokenizer = tokenizer
        self._skip_special_tokens = skip_special_tokens
        self._text = ""
        self._context = 0  # the first token of the last piece of the text
        self._shown = 0  # tokens in the text
        self._seen = 0
        self._pending = ""  # the text of the tokens seen since

    def update(self, tokens: Sequence[int], *, finished: bool) -> str:
        """The text of `tokens`, which extend those of the last call. An incomplete character waits until the end."""
        for end in range(self._seen + 1, len(tokens) + 1):
            self._pending = self._piece(tokens, end)
            if self._pending and not self._pending.endswith(_INCOMPLETE):
                self._text, self._pending = self._text + self._pending, ""
                self._context, self._shown = self._shown, end
        self._seen = len(tokens)
        return self._text + (self._pending if finished else self._pending.rstrip(_INCOMPLETE))

    def _piece(self, tokens: Sequence[int], end: int) -> str:
        return self._decode(tokens[self._context : end])[len(self._decode(tokens[self._context : self._shown])) :]

    def _decode(self, tokens: Sequence[int]) -> str:
        if self._tokenizer is None:
            return ""
        text: str = self._tokenizer.decode(
            tokens, skip_special_tokens=self._skip_special_tokens, clean_up_tokenization_spaces=False
        )
        return text
