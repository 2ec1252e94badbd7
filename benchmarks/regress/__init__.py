"""Learning-curve regression."""
