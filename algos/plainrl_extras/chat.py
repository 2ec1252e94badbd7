"""The tokens of prompts, replies and turns, exactly as a tokenizer and its chat template write a whole conversation."""

from collections.abc import Sequence
from typing import Any

from .errors import require

Turns = list[dict[str, Any]]
MARK = "Z9"  # a reply by which to find what a template writes after one


def as_turns(text: Any, role: str) -> Turns:
    return [{"role": role, "content": text}] if isinstance(text, str) else list(text)


def shared_length(one: Sequence, other: Sequence) -> int:
    """Of the start that they have in common."""
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


class Chat:
    """A text is never tokenised in pieces, as the tokens at a seam would not be those that the model sees."""

    def __init__(self, tokenizer: Any, end_tokens: list[int]) -> None:
        self.tokenizer, self.has_template, self.after_end = tokenizer, bool(tokenizer.chat_template), 0
        if self.has_template:
            closing = self.after_mark([])
            special = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
            ends = [place for place, token in enumerate(closing) if token in special or token in end_tokens]
            if ends:  # a turn may end with another token than a text does, and a line break may follow it
                end_tokens, self.after_end = [closing[ends[0]], *end_tokens], len(closing) - ends[0] - 1
        self.end_tokens = tuple(dict.fromkeys(end_tokens))

    def tokens(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False)["input_ids"]

    def rendered(self, turns: Turns, **options: bool) -> str:
        return self.tokenizer.apply_chat_template(turns, tokenize=False, **options)

    def after_mark(self, turns: Turns) -> list[int]:
        """What follows the words of a reply, up to the place of the next reply if there are more turns."""
        text = self.rendered([*as_turns("?", "user"), *as_turns(MARK, "assistant"), *turns],
                             add_generation_prompt=bool(turns))
        whole = self.tokens(text)
        return whole[shared_length(whole, self.tokens(text[:text.index(MARK) + len(MARK)])):]

    def plain(self, text: Any) -> list[int]:
        """With the tokenizer's first token, if it adds one, and without its last."""
        require(isinstance(text, str), "The prompt and the replies must be text, as the model has no chat template.")
        tokens, bare = self.tokenizer(text)["input_ids"], self.tokens(text)
        return tokens[:-1] if tokens[-1:] != bare[-1:] and tokens[-1] in self.end_tokens and bare else tokens

    def prompt(self, prompt: Any) -> list[int]:
        """Text is the user's turn. A conversation that ends with the assistant's words is continued from them."""
        if not self.has_template:
            return self.plain(prompt)
        goes_on = (turns := as_turns(prompt, "user"))[-1]["role"] == "assistant"
        return self.tokens(self.rendered(turns, add_generation_prompt=not goes_on, continue_final_message=goes_on))

    def pair(self, prompt: Any, reply: Any) -> tuple[list[int], list[int]]:
        """The whole, cut where it leaves the prompt. The reply ends with the token that ends it."""
        before = self.prompt(prompt)
        if self.has_template:
            turns, (first, *rest) = as_turns(prompt, "user"), as_turns(reply, "assistant")
            if turns[-1]["role"] == first["role"] == "assistant":
                first = first | {"content": turns.pop()["content"] + first["content"]}
            whole = self.tokens(self.rendered([*turns, first, *rest]))
            whole = whole[:len(whole) - self.after_end]
        else:
            whole = self.plain(prompt + reply if isinstance(reply, str) else reply)
            whole += [] if reply and whole[-1] in self.end_tokens else self.end_tokens[:1]
        cut = shared_length(before, whole)
        return whole[:cut] or [self.end_tokens[0]], whole[cut:] or [self.end_tokens[0]]  # each needs a token

    def turn(self, message: str) -> list[int]:
        """What comes between the end token of one reply and the next reply, when the user says `message`."""
        if not self.has_template:
            return self.tokens(message)
        tokens = self.after_mark(as_turns(message, "user"))
        closing = tokens[:len(self.after_mark([]))]
        return tokens[next((place + 1 for place, token in enumerate(closing) if token in self.end_tokens), 0):]
