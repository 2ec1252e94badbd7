"""The checker's reward for a language model of bytes."""


def is_plain(prompt: str, completion: str, wanted: bool) -> float:
    """Half of the bytes are ASCII."""
    return float(completion.isascii() == wanted)


class Request:
    """Says after the first reply whether the second one should be ASCII."""

    def __init__(self, prompt: str, wanted: bool) -> None:
        self.wanted, self.has_asked = wanted, False

    def step(self, reply: str) -> tuple[str, float, bool]:
        is_last, self.has_asked = self.has_asked, True
        return "!!" if self.wanted else "é", float(is_last and reply.isascii() == self.wanted), is_last
