"""From what a caller gives as prompts to token ids."""

import itertools
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from torch import Tensor

from tokendraw_config import checks
from tokendraw_config.checks import WrongTypeError

# A text, the messages of a chat, token ids, or a tokenizer's output. An array of ids, or of rows of them, will do too.
Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int] | Tensor | Mapping[str, Any]

_KINDS = "a string, a list of messages or a list of token ids"


def list_prompts(prompts: object) -> list[Any]:
    """One prompt, or any iterable of them, as a list."""
    prompts = checks.plain(prompts)
    if isinstance(prompts, str):
        return [prompts]
    if isinstance(prompts, Mapping) and _is_encoding(prompts):
        return _unpadded_rows(prompts)
    if isinstance(prompts, Mapping | bytes) or not isinstance(prompts, Iterable):  # a mapping would give its keys
        raise TypeError(f"prompts must be {_KINDS}, or a list of those, not {type(prompts).__name__}")
    listed = [checks.plain(entry) for entry in prompts]
    if listed and (_is_chat(listed) or _is_ids(listed)):
        return [listed]
    return [_only_row(entry) if _is_encoding(entry) else entry for entry in listed]


def encode_prompt(tokenizer: Any | None, prompt: object, chat: bool) -> list[int]:
    """With `chat`, a text is a user's message in the tokenizer's chat template, if it has one. Ids stay as they are."""
    if isinstance(prompt, Sequence) and _is_ids(prompt):
        return list(checks.integers("a prompt's token ids", prompt))
    if not (isinstance(prompt, str) or (isinstance(prompt, Sequence) and _is_chat(prompt))):
        raise TypeError(f"a prompt must be {_KINDS}, got {reprlib.repr(prompt)}")
    if tokenizer is None:
        raise ValueError("a prompt that is not token ids needs a tokenizer, and this Generator was given none")
    templated = bool(chat and tokenizer.chat_template)
    if isinstance(prompt, str):
        _check_unicode(prompt)
        text = _apply_template(tokenizer, [{"role": "user", "content": prompt}]) if templated else prompt
    else:
        messages = [_plain_message(message) for message in prompt]
        if not templated:
            reason = "the model has none" if chat else "chat is off"
            raise ValueError(f"a list of messages needs a chat template, but {reason}")
        text = _apply_template(tokenizer, messages)
        _check_unicode(text)
    ids: list[int] = tokenizer.encode(text, add_special_tokens=not templated)
    return ids if ids or tokenizer.bos_token_id is None else [tokenizer.bos_token_id]


def _is_chat(entries: Sequence[object]) -> bool:
    return bool(entries) and all(isinstance(entry, Mapping) and not _is_encoding(entry) for entry in entries)


def _is_ids(entries: Sequence[object]) -> bool:
    return not isinstance(entries, str | bytes) and all(isinstance(checks.plain(entry), Real) for entry in entries)


def _is_encoding(prompt: object) -> bool:
    return isinstance(prompt, Mapping) and "input_ids" in prompt and "role" not in prompt


def _unpadded_rows(encoding: Mapping[str, Any]) -> list[Any]:
    """The prompts in a tokenizer's output, less the tokens that its `attention_mask` hides."""
    rows = list_prompts(encoding["input_ids"])
    if encoding.get("attention_mask") is None:
        return rows
    masks = list_prompts(encoding["attention_mask"])
    if list(map(len, masks)) != list(map(len, rows)):
        raise ValueError("attention_mask must have the shape of input_ids")
    return [list(itertools.compress(row, mask)) for row, mask in zip(rows, masks, strict=True)]


def _only_row(encoding: Mapping[str, Any]) -> Any:
    if len(rows := _unpadded_rows(encoding)) != 1:
        raise ValueError(f"an entry of a list of prompts must hold one prompt, but its input_ids hold {len(rows)}")
    return rows[0]


def _plain_message(message: Mapping[str, Any]) -> dict[str, Any]:
    """OpenAI's content may be a list of parts. Templates of text models take a string, so lines are made of them."""
    content = message.get("content")
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(message.get("role"), str):
        raise WrongTypeError(f"a message's role must be a string, not {type(message.get('role')).__name__}")
    if not isinstance(content, str):
        raise WrongTypeError("a message's content must be a string, or a list of parts that are all text")
    return {**message, "content": content}


def _is_text_part(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str)


def _apply_template(tokenizer: Any, messages: list[dict[str, Any]]) -> str:
    try:
        text: str = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    except ImportError:
        raise
    except Exception as error:  # a template is a program, and some refuse a system message or two turns of one role
        raise ValueError(f"the model's chat template refused the messages: {error}") from error
    return text


def _check_unicode(text: str) -> None:
    if any("\ud800" <= letter <= "\udfff" for letter in text):  # how Python keeps bytes it could not decode
        raise ValueError(f"the prompt {text[:40]!r} is not valid Unicode")
