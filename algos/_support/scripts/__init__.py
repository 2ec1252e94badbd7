"""What each script chooses from the support, and what it alone needs. An import here is such a choice."""
