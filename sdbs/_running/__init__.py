"""Running a dataset: the loader, its saved state, its statistics and its advice."""
