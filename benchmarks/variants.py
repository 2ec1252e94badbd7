"""Where the scripts may differ under one name. Everything else that they share has the same text."""

PER_SCRIPT = {"Hyperparameters", "Agent", "update", "learn", "SCRIPT"}

# A group's scripts, and the definitions of which it has a version of its own. The first group that fits counts.
GROUPS: dict[str, tuple[str, str]] = {
    # They write their policies with torch.distributions. The others write out the formulas.
    "first lessons": ("vpg a2c a2c_icm", "CategoricalPolicy GaussianPolicy"),
}


def variant_of(script: str, name: str) -> str:
    """The group whose version of a definition the script has, or "" for the usual one."""
    return next((group for group, (scripts, names) in GROUPS.items()
                 if script in scripts.split() and name in names.split()), "")
