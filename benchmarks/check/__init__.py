"""The checker: experiments with known answers."""
