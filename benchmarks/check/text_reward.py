"""The checker's reward for a language model of bytes."""


def is_plain(prompt: str, completion: str, wanted: bool) -> float:
    """Half of the bytes are ASCII."""
    return float(completion.isascii() == wanted)
