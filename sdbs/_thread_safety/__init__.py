"""Keeps threads from sharing what is not safe to share, such as an open file."""
