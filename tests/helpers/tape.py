"""A file that gives wrong bytes if threads share it."""

import io
import threading


class Tape(io.BytesIO):
    """Lets other threads run between a seek and its read, as a real file does."""

    def __init__(self):
        super().__init__(bytes(range(256)))

    def at(self, position):
        self.seek(position)
        threading.Event().wait(1e-5)
        return self.read(1)[0]
