"""A subclass of `Stage` for each operation, one to a file. Start with stage.py."""
