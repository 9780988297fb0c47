"""What `from_tokens`, `mix`, `pack` and `bucket` do in Python. Their stages are in _ops/."""
