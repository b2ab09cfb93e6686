"""CSV and its relatives, streamed in bands."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from givdist.errors import InputError, option
from givdist.parsing.cells import TEXT, text_array
from givdist.parsing.header import find_header, head_size
from givdist.parsing.options import TableOptions
from givdist.parsing.raw import Band, RawTable, check_width, left_out, long_cell

BAND_CHARACTERS = 2**20
MAX_LINE_LENGTH = 2**25
# Arrow has a cost for each column, which a band of a few very long rows does not repay.
ARROW_COLUMNS = 2000
# A comma is the likeliest to occur inside cells, so it loses a tie.
SEPARATORS = "\t;|,"
_NUMBER = re.compile(r"\s*[-<>]?[0-9][0-9.,]*\s*")

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class _Text:
    """A text file, read in whole records."""

    def __init__(self, name: str, stream: IO[str]) -> None:
        self.name, self.stream = name, stream

    def line(self) -> str:
        line = self.stream.readline(MAX_LINE_LENGTH)
        if len(line) == MAX_LINE_LENGTH:
            raise InputError(
                f"{self.name} has a line longer than the limit of {MAX_LINE_LENGTH:,} characters. "
                "Write the table in long form."
            )
        return line

    def lines(self) -> Iterator[str]:
        return iter(self.line, "")

    def block(self, size: int) -> str:
        """About `size` characters, ending at a line's end that is outside quotes."""
        parts = [self.stream.read(size) + self.line()]
        quotes, extra = parts[0].count('"'), 0
        while quotes % 2 and extra < BAND_CHARACTERS and (line := self.line()):
            parts.append(line)
            quotes, extra = quotes + line.count('"'), extra + len(line)
        return "".join(parts)


def open_delimited(name: str, opener: Opener, options: TableOptions) -> RawTable:
    with _decoded(name, opener, options.encoding) as text:
        sample, length = [], 0
        for line in islice(text.lines(), 4 * head_size(options)):
            sample.append(line)
            length += len(line)
            if length > 4 * BAND_CHARACTERS and len(sample) > head_size(options) // 20:
                break
    if any("\0" in line for line in sample):
        raise _undecodable(name, options.encoding, ": it holds NUL characters")
    separator = _separator(options.separator, sample)
    check_width(name, max((line.count(separator) for line in sample), default=0) + 1)
    head = list(islice(_records(name, sample, separator, strict=False), head_size(options)))
    header_row, header = find_header(name, head, options)
    # Some programs end every row but the header with a separator.
    widths = Counter(len(row) for row in head[header_row:] if len(row) > len(header))
    padding = widths.most_common(1)[0][0] - len(header) if widths else 0
    splitter = _Splitter(name, separator, len(header), padding, left_out(options))

    def read() -> Iterator[Band]:
        with _decoded(name, opener, options.encoding) as text:
            for _ in islice(_records(name, text.lines(), separator, strict=False), header_row):
                pass
            first = header_row + 1
            size = BAND_CHARACTERS * min(1 + len(header) // 256, 8)
            while block := text.block(size):
                band = splitter.split(block, first)
                first += len(band)
                yield band

    return RawTable(name, header, read, header_row=header_row, head=head)


class _Splitter:
    """Splits blocks of text into cells: by Arrow if the rows are regular, else one by one."""

    def __init__(
        self, name: str, separator: str, width: int, padding: int, skipped: list[tuple[int, int]]
    ) -> None:
        self.name, self.separator, self.skipped = name, separator, skipped
        self.width, self.padding = width, padding

    def split(self, block: str, first: int) -> Band:
        texts = None
        if self.width <= ARROW_COLUMNS and self.separator != " " and not block.count('"') % 2:
            with suppress(pa.ArrowInvalid):
                texts = self._by_arrow(block)
        if texts is None:
            texts = self._by_row(block, first)
        if '"' in block and _count_lines(block) > len(texts) // self.width:
            self._refuse_swallowed_rows(texts, first)
        return Band(first + np.arange(len(texts) // self.width), texts)

    def _refuse_swallowed_rows(self, texts: pa.Array, first: int) -> None:
        """Two stray quotes make one cell of the rows between them, and the CSV is still valid."""
        broken = pc.or_(pc.match_substring(texts, "\n"), pc.match_substring(texts, "\r"))
        for at in pc.indices_nonzero(broken).to_pylist():
            text = texts[at].as_py()
            lines = [line for line in re.split("[\r\n]", text + " ") if line]
            cells = [cell for line in lines for cell in line.split(self.separator)]
            like_rows = text.count(self.separator) >= (len(lines) - 1) * (self.width - 1)
            if like_rows and any(map(_NUMBER.fullmatch, cells[1:])):
                raise InputError(
                    f"{self.name}, row {first + at % (len(texts) // self.width)}: a quote opens at "
                    f"{lines[0][:40]!r}, and takes in the {len(lines) - 1:,} row(s) after it. "
                    "Close the quote, or delete it."
                )

    def _by_arrow(self, block: str) -> pa.Array | None:
        names = [str(position) for position in range(self.width + self.padding)]
        content = block.encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
        )
        columns = table.columns
        if any(cell.strip() for extra in columns[self.width :] for cell in extra.to_pylist()):
            return None
        return pa.concat_arrays([part for cells in columns[: self.width] for part in cells.chunks])

    def _by_row(self, block: str, first: int) -> pa.Array:
        cells: list[str] = []
        records = _records(self.name, io.StringIO(block, newline=""), self.separator, True, first)
        for number, row in enumerate(records, first):
            if len(row) >= self.width and not "".join(row[self.width :]).strip():
                cells += row[: self.width]
            elif not "".join(row).strip() or any(a <= number <= b for a, b in self.skipped):
                cells += [""] * self.width
            else:
                raise InputError(
                    f"{self.name}, row {number}: it has {len(row)} cell(s) and the header has "
                    f"{self.width}. It begins {self.separator.join(row)[:60]!r}. Mend the row, or "
                    f"leave it out with {option('skip_rows')}. If the header or the separator "
                    f"({self.separator!r}) is wrong, give {option('header_row')} or "
                    f"{option('separator')}."
                )
        return text_array(cells).take(np.arange(len(cells)).reshape(-1, self.width).T.ravel())


def _count_lines(block: str) -> int:
    return max(block.count("\n"), block.count("\r")) + (not block.endswith(("\n", "\r")))


def _records(
    name: str, lines: Iterator[str] | list[str], separator: str, strict: bool, first: int = 1
) -> Iterator[list[str]]:
    reader = csv.reader(
        lines, delimiter=separator, strict=strict, skipinitialspace=separator == " "
    )
    number = first
    try:
        for row in reader:
            yield row
            number += 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise long_cell(name, number) from None
        raise InputError(
            f"{name}, row {number}: a quote is not closed at the end of its cell. Mend the row."
        ) from None


def _separator(given: str | None, sample: list[str]) -> str:
    if given is not None:
        given = {"tab": "\t", "\\t": "\t", "space": " "}.get(given, given)
        if not isinstance(given, str) or len(given) != 1 or not given.isascii() or given in '"\r\n':
            raise InputError(f"{option('separator')} takes one character, tab or space: {given!r}.")
        return given

    def regular_rows(separator: str) -> int:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            widths.update(len(row) for row in csv.reader(sample, delimiter=separator))
        return max((count for width, count in widths.items() if width > 1), default=0)

    counts = {separator: regular_rows(separator) for separator in SEPARATORS}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else ","


@contextmanager
def _decoded(name: str, opener: Opener, encoding: str | None) -> Iterator[_Text]:
    codec = "utf-8-sig" if (encoding or "utf8").lower().replace("-", "") == "utf8" else encoding
    with opener() as binary:
        try:
            stream = io.TextIOWrapper(binary, codec, newline="")
        except LookupError:
            raise InputError(f"{option('encoding')}: there is no encoding {encoding!r}.") from None
        try:
            yield _Text(name, stream)
        except UnicodeError:
            raise _undecodable(name, encoding) from None


def _undecodable(name: str, encoding: str | None, cause: str = "") -> InputError:
    return InputError(
        f"{name} is not {encoding or 'UTF-8'} text{cause}. Name its encoding with "
        f"{option('encoding')}: Excel on Windows saves CSV as cp1252, and Unicode text as utf-16."
    )
