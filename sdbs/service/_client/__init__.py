"""What runs in the process that reads a distributed dataset."""
