"""A text file as a stream of UTF-8, cut into chunks of whole records."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from relfit.data.compression import decompressed
from relfit.data.files import File
from relfit.data.text.sheet import Chunk
from relfit.errors import DataError

BOM = "\ufeff".encode()
FIRST_BYTES = 1 << 16
CHUNK_BYTES = 4 << 20
LONGEST_RECORD = 64 << 20


def count_lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def after_last_line(text: bytes) -> int:
    end = text.rfind(b"\n")
    return max(end, text.rfind(b"\r", end + 1)) + 1


class TextStream:
    """Offsets count the bytes that remain once the file is decompressed and transcoded."""

    def __init__(self, file: File, encoding: str | None):
        self._file = file
        self._compressed = file.compressed
        self._encoding = "utf-8" if encoding in (None, "utf-8-sig") else encoding

    @property
    def size(self) -> int | None:
        return None if self._compressed or self._encoding != "utf-8" else self._file.size

    def head(self, lines: int) -> tuple[bytes, bool]:
        """The start of the file, with at least this many whole lines, and whether that is all."""
        with self._opened(0) as stream:
            text, ended = b"", False
            while not ended and count_lines(text.lstrip()) <= lines and len(text) < LONGEST_RECORD:
                more = stream.read(max(FIRST_BYTES, len(text)))
                text, ended = text + more, not more
            ended = ended or not stream.read(1)
        whole = text if ended else text[: after_last_line(text)] or text
        self._check(whole, 0)
        return whole, ended

    def chunks(
        self, start: int, cut: Callable[[bytes], tuple[int, bool]], width: int = 1
    ) -> Iterator[Chunk]:
        """`cut` gives the end of the last whole record in some bytes, and whether it is messy."""
        # Each column costs a little in each chunk, so many columns call for larger chunks.
        usual = CHUNK_BYTES * min(1 + width // 500, 4)
        with self._opened(start) as stream:
            # A small first chunk tells how to parse the others quickly.
            rest, size = b"", FIRST_BYTES
            while True:
                more = stream.read(max(size, len(rest)))
                text, size = rest + more, usual
                if not text:
                    return
                end, messy = cut(text if more else text + b"\n")
                content, rest = text[:end], text[end:]
                if content:
                    self._check(content, start)
                    yield Chunk(start, len(content), content, messy or None)
                    start += len(content)
                if rest and (not more or len(rest) > LONGEST_RECORD):
                    cause = "opens a quote that never closes" if b'"' in rest else "is over 64 MB"
                    raise DataError(f"{self.place(start)} {cause}")

    def refilled(self, chunks: Sequence[Chunk]) -> Iterator[Chunk]:
        with self._opened(chunks[0].start) as stream:
            for chunk in chunks:
                yield replace(chunk, content=stream.read(chunk.size))

    def place(self, offset: int, more_lines: int = 0) -> str:
        lines, last = 1 + more_lines, b""
        with self._opened(0) as stream:
            while offset > 0 and (text := stream.read(min(offset, CHUNK_BYTES))):
                lines += count_lines(text) - (last + text[:1] == b"\r\n")
                offset, last = offset - len(text), text[-1:]
            lines -= last + stream.read(1) == b"\r\n"
        return f"line {lines:,} of {self._file.label}"

    @contextmanager
    def _opened(self, offset: int) -> Iterator[pa.NativeFile]:
        with self._file.opened() as stream:
            stream = decompressed(stream)
            try:
                stream = pa.transcoding_input_stream(stream, self._encoding, "utf-8")
                if stream.seekable():
                    stream.seek(offset)
                else:
                    while offset > 0 and (skipped := stream.read(min(offset, CHUNK_BYTES))):
                        offset -= len(skipped)
                yield stream
            except UnicodeError as error:
                raise DataError(
                    f"{self._file.label} is not {self._encoding} text ({error}): "
                    "give its real encoding with encoding="
                ) from None

    def _check(self, text: bytes, start: int) -> None:
        bad = text.find(b"\0")
        if not text.isascii():
            try:
                text.decode()
            except UnicodeDecodeError as error:
                bad = error.start
        if bad >= 0:
            raise DataError(
                f"{self.place(start + bad)} has the byte 0x{text[bad]:02X}, which is not UTF-8 "
                'text. If it is a text file, give its encoding, such as encoding="cp1252" or '
                'encoding="utf-16"'
            )
