"""What runs in the dispatcher, which hands out work and replaces lost workers."""
