"""Finds merged cells and uncomputed formulas in a sheet's XML, as fastexcel reports neither."""

import io
import re
import zipfile
from xml.etree import ElementTree

_CELL = rb"([A-Z]{1,3})(\d{1,7})"
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="%b:%b"' % (_CELL, _CELL))
_UNCOMPUTED = re.compile(
    rb'<c r="%b"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>' % _CELL
)


def sheet_xml(content: bytes, name: str) -> bytes:
    """The named sheet of an xlsx file. It is empty for Excel's other formats."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            ids = {v for s in sheets if s.get("name") == name for k, v in s.items() if "}id" in k}
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            [target] = [link.attrib["Target"] for link in links if link.get("Id") in ids]
            return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except (zipfile.BadZipFile, KeyError):
        return b""


def merged_rows(xml: bytes) -> list[tuple[int, int, int]]:
    """The first column, first row and last row of each merged range, from 0."""
    return [
        (_column(left), int(top) - 1, int(low) - 1) for left, top, _, low in _MERGED.findall(xml)
    ]


def uncomputed_cells(xml: bytes) -> list[tuple[int, int]]:
    """The column and row of each formula that was saved by a program that computes none."""
    found = _UNCOMPUTED.findall(xml) if b"<f" in xml else []
    return [(_column(column), int(row) - 1) for column, row in found]


def _column(letters: bytes) -> int:
    return sum(26**i * (letter - ord("A") + 1) for i, letter in enumerate(reversed(letters))) - 1
