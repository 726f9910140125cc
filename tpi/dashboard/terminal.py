"""A program on a pseudo-terminal, which never blocks its caller."""

import codecs
import fcntl
import os
import signal
import struct
import subprocess
import termios

_AT_ONCE = 1 << 16
_open: set["Terminal"] = set()


def close_all() -> None:
    """End every program. Each has a session of its own, which no signal to this process reaches."""
    for terminal in list(_open):
        terminal.close()


class Terminal:
    def __init__(self, command: list[str], rows: int, columns: int) -> None:
        self._master, slave = os.openpty()
        self._decoder, self._unsent = codecs.getincrementaldecoder("utf-8")("replace"), b""
        self._size(rows, columns)
        os.set_blocking(self._master, False)
        try:
            self._process = subprocess.Popen(
                command,
                stdin=slave,
                stdout=slave,
                stderr=slave,
                env=os.environ | {"TERM": "xterm-256color"},
                start_new_session=True,
            )
        finally:
            os.close(slave)
        _open.add(self)

    @property
    def is_open(self) -> bool:
        return self in _open

    def _size(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def resize(self, rows: int, columns: int) -> None:
        if self.is_open:
            self._size(rows, columns)
            self._process.send_signal(signal.SIGWINCH)

    def type(self, keys: str) -> None:
        """Send what the program takes now. What it does not is sent with a later `type` or `read`."""
        self._unsent += keys.encode(errors="replace")
        while self._unsent and self.is_open:
            try:
                sent = os.write(self._master, self._unsent)
            except OSError:  # Its buffer is full (EAGAIN), or it has ended (EIO).
                return
            self._unsent = self._unsent[sent:]

    def read(self) -> str:
        """What the program has printed since the last call. This closes once it has ended and nothing is left."""
        has_ended, data = self._process.poll() is not None, b""
        self.type("")
        while self.is_open and len(data) < _AT_ONCE and (more := self._read_some()):
            data += more
        if has_ended and not data:
            self.close()
        return self._decoder.decode(data)

    def _read_some(self) -> bytes:
        try:
            return os.read(self._master, _AT_ONCE)
        except OSError:  # There is nothing yet (EAGAIN), or it has ended (EIO).
            return b""

    def close(self) -> None:
        if self.is_open:
            _open.remove(self)
            self._process.kill()
            self._process.wait()
            os.close(self._master)
