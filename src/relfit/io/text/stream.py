"""A text file as a stream of UTF-8, cut into chunks of whole records."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pyarrow as pa

from relfit.errors import DataError
from relfit.io.options import Options
from relfit.io.storage.compression import decompressed
from relfit.io.storage.files import File
from relfit.io.text.sheet import Chunk

FIRST_BYTES = 1 << 16
CHUNK_BYTES = 4 << 20
LONGEST_RECORD = 64 << 20
LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r)?")
_FILLER = b' \t\r\n,;|:"'
FILLED = re.compile(b"[^%b]" % _FILLER)
"""Found in any line that is more than spaces and separators."""
_TAIL_BYTES = 1 << 20


def count_lines(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def after_last_line(text: bytes) -> int:
    end = text.rfind(b"\n")
    return max(end, text.rfind(b"\r", end + 1)) + 1


def last_lines(start: int, text: bytes, count: int) -> list[tuple[int, bytes]]:
    """The offset and the bytes of the last few lines of a text, up to the last that is filled."""
    end = next(LINE.finditer(text, len(text.rstrip(_FILLER)))).end()
    begin = max(end - _TAIL_BYTES, 0)
    lines = text[begin:end].splitlines(keepends=True)[begin > 0 :][-count:]
    first = start + end - sum(map(len, lines))
    return list(zip(itertools.accumulate(map(len, lines), initial=first), lines, strict=False))


class TextStream:
    """Offsets count the bytes that remain once the file is decompressed and transcoded."""

    def __init__(self, file: File, options: Options):
        self._file = file
        self._encoding = "utf-8" if options.encoding in (None, "utf-8-sig") else options.encoding
        self.size = None if file.compressed or self._encoding != "utf-8" else file.size
        self.start = 0
        """Where the text that `head` gave begins."""
        self._stop = self._footer_start(options.footer) if options.footer else None

    def head(self, lines: int) -> tuple[bytes, bool]:
        """The start of the file, with at least this many whole lines, and whether that is all."""
        with self._opened(0) as stream:
            raw, ended = b"", False
            while not ended and count_lines(raw.lstrip()) <= lines and len(raw) < LONGEST_RECORD:
                more = self._read(stream, len(raw), max(FIRST_BYTES, len(raw)))
                raw, ended = raw + more, not more
            ended = ended or not self._read(stream, len(raw), 1)
        raw = raw if ended else raw[: after_last_line(raw)] or raw
        text = self._decoded(raw, 0).encode()
        self.start = len(raw) - len(text)
        return text, ended

    def chunks(
        self, start: int, cut: Callable[[bytes], tuple[int, bool]], width: int = 1
    ) -> Iterator[Chunk]:
        """`cut` gives the end of the last whole record, and whether the text is irregular."""
        # Each column costs a little in each chunk, so many columns call for larger chunks.
        usual = CHUNK_BYTES * min(1 + width // 500, 4)
        with self._opened(start) as stream:
            # A small first chunk tells how to parse the others quickly.
            rest, size = b"", FIRST_BYTES
            while True:
                more = self._read(stream, start + len(rest), max(size, len(rest)))
                text, size = rest + more, usual
                if not text:
                    return
                end, irregular = cut(text if more else text + b"\n")
                content, rest = text[:end], text[end:]
                if content:
                    if not content.isascii():
                        self._decoded(content, start)
                    yield Chunk(start, len(content), content, irregular or None)
                    start += len(content)
                if rest and (not more or len(rest) > LONGEST_RECORD):
                    if b'"' in rest:
                        raise self.open_quote_error(start)
                    raise DataError(f"{self.place(start)} is over 64 MB")

    def reread(self, chunks: Sequence[Chunk]) -> Iterator[Chunk]:
        with self._opened(chunks[0].start) as stream:
            for chunk in chunks:
                yield replace(chunk, content=stream.read(chunk.size))

    def place(self, offset: int) -> str:
        lines, last = 1, b""
        with self._opened(0) as stream:
            while offset > 0 and (text := stream.read(min(offset, CHUNK_BYTES))):
                lines += count_lines(text) - (last + text[:1] == b"\r\n")
                offset, last = offset - len(text), text[-1:]
            lines -= last + stream.read(1) == b"\r\n"
        return f"line {lines:,} of {self._file.label}"

    def open_quote_error(self, offset: int) -> DataError:
        return DataError(
            f"{self.place(offset)} opens a quote that never closes. Mend it, or give "
            'quote="" if quotes are plain text in this file'
        )

    def encoding_error(self, offset: int, byte: int) -> DataError:
        return DataError(
            f"{self.place(offset)} has the byte 0x{byte:02X}, which is not UTF-8 text. If it is a "
            'text file, give its encoding, such as encoding="cp1252" or encoding="utf-16"'
        )

    def _decoded(self, raw: bytes, start: int) -> str:
        try:
            return raw.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            offset = start + len(raw) - len(error.object) + error.start
            raise self.encoding_error(offset, error.object[error.start]) from None

    def _read(self, stream: pa.NativeFile, offset: int, size: int) -> bytes:
        """Up to `size` bytes from a stream that stands at `offset`, but none of the footer."""
        text: bytes = stream.read(size if self._stop is None else min(size, self._stop - offset))
        return text

    def _footer_start(self, lines: int) -> int:
        """The offset of the last so many lines, not counting empty ones."""
        tail, end = b"", 0
        with self._opened(0) as stream:
            for more in iter(partial(stream.read, _TAIL_BYTES), b""):
                tail, end = tail[-_TAIL_BYTES:] + more, end + len(more)
        starts = [line.start() for line in LINE.finditer(tail) if FILLED.search(line[0])]
        if len(starts) <= lines:
            raise DataError(f"footer={lines} is more lines than end {self._file.label}")
        return end - len(tail) + starts[-lines]

    @contextmanager
    def _opened(self, offset: int) -> Iterator[pa.NativeFile]:
        with self._file.opened() as stream:
            try:
                stream = pa.transcoding_input_stream(decompressed(stream), self._encoding, "utf-8")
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
