"""The harness: many seeds, reports, a correctness checker and learning-curve regression."""
