"""The mutation benchmark, which measures the checker."""
