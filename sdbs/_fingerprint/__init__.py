"""Names a graph by its code and its data, for the cache and the service."""
