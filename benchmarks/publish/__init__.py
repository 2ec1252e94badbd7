"""The manual's result tables and plots."""
