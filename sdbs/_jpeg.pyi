decoder: object
version: str
