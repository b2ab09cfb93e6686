"""Exports of the Water Quality Portal, as a plain table in long form.

Each record becomes a sample, an analyte, a value, a unit and a sign, or is left out for a reason
that is counted. The codes are from the domain lists of the EPA's Water Quality Exchange.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from givdist.data.units import tidy
from givdist.errors import InputError
from givdist.parsing.cells import TEXT, Cells, each_distinct, read_cells, text_array
from givdist.parsing.grammar import Kind, Marks
from givdist.parsing.keys import joined_texts, parts_of
from givdist.parsing.meanings import Vocabulary
from givdist.parsing.options import TableOptions
from givdist.parsing.qualifiers import ABOVE, BELOW, Flag, codes_in, fold, read_code, read_flag
from givdist.parsing.raw import Band, RawTable
from givdist.parsing.roles import Names

_LIMIT = "DetectionQuantitationLimitMeasure"
# Each part's older header, and its header in WQX 3.
HEADERS = {
    "sample": ("ActivityIdentifier", "Activity_ActivityIdentifier"),
    "characteristic": ("CharacteristicName", "Result_Characteristic"),
    "value": ("ResultMeasureValue", "Result_Measure"),
    "unit": ("ResultMeasure/MeasureUnitCode", "Result_MeasureUnit"),
    "fraction": ("ResultSampleFractionText", "Result_SampleFraction"),
    "speciation": ("MethodSpeciationName", "Result_MethodSpeciation"),
    "medium": ("ActivityMediaName", "Activity_Media"),
    "activity": ("ActivityTypeCode", "Activity_TypeCode"),
    "status": ("ResultStatusIdentifier", "Result_MeasureStatusIdentifier"),
    "condition": ("ResultDetectionConditionText", "Result_ResultDetectionCondition"),
    "qualifier": ("MeasureQualifierCode", "Result_MeasureQualifierCode"),
    "limit": (f"{_LIMIT}/MeasureValue", "DetectionLimit_MeasureA"),
    "limit_unit": (f"{_LIMIT}/MeasureUnitCode", "DetectionLimit_MeasureUnitA"),
    "site": ("MonitoringLocationIdentifier", "Location_Identifier"),
    "date": ("ActivityStartDate", "Activity_StartDate"),
}
_NEEDED = {"sample", "characteristic", "value", "unit"}
# Options with which the user lays the table out.
_LAYOUT = {"row", "column", "value", "index", "columns", "transpose", "lower", "sign", "unit"}
_LAYOUT |= {"limit_column", "limit_row"}
# The portal's own qualifiers. Any other that is not a laboratory's usual one is a mere remark.
_QUALIFIERS = {
    **dict.fromkeys(("k", "dl", "idl", "rnon", "<2b", "cug"), Flag.UNDETECTED),
    **dict.fromkeys(("2-5b", "d>t"), Flag.UNQUANTIFIED),
    **dict.fromkeys(("nlbl", "nlro"), Flag.REJECTED),
    "kk": Flag.BELOW,
    "ll": Flag.ABOVE,
}
# Of the activities for quality control, these measure the water itself once more.
_REPLICATE = re.compile("replicate|duplicate|split|re-analysis|measurementsensitivity")
_NOT_WATER = re.compile("blank|spike|standard|labcontrol|surrogate")
_SPECIATION = re.compile(r"\s+as ?([A-Z]\w*)$")

QUALITY_CONTROL = "blanks, spikes and standards for quality control"
REJECTED = "rejected"
CONTAMINATED = "contaminated"
UNNAMED = "with no sample or characteristic"
NO_RESULT = "with no result"
NO_LIMIT = "beyond a limit that is not given"
NOT_A_NUMBER = "with a result that is not a number"
CONTRADICTED = "with a condition that contradicts the result"


class _Codes(NamedTuple):
    """What a record says apart from its numbers."""

    characteristic: str = ""
    fraction: str = ""
    speciation: str = ""
    medium: str = ""
    unit: str = ""
    limit_unit: str = ""
    activity: str = ""
    status: str = ""
    condition: str = ""
    qualifier: str = ""


def is_export(raw: RawTable) -> bool:
    return _find(raw).keys() >= _NEEDED


class Portal:
    """`raw` and `options` read the export. `left_out` counts the last pass's records by reason."""

    def __init__(self, export: RawTable, options: TableOptions) -> None:
        self._export, self._given, self._at = export, options, _find(export)
        self._vocabulary = Vocabulary(options)
        self.records = 0
        self.left_out: Counter[str] = Counter()
        names = Names(export)
        labels = [self._at[part] for part in ("site", "date") if part in self._at]
        labels += names.select(options.labels, "labels")
        self._labels = [at for at in dict.fromkeys(labels) if at != self._at["sample"]]
        if isinstance(options.uncertainty, str) and (paired := names.get(options.uncertainty)):
            self._labels.append(paired)
        sample = names.names[self._at["sample"]]
        carried = [names.names[at] for at in self._labels]
        header = [sample, "analyte", "result", "result's unit", "result's sign", *carried]
        self.raw = RawTable(export.name, header, self._read, padded=False)
        parts: dict[str, Any] = dict(
            zip(("row", "column", "value", "unit", "sign"), header, strict=False)
        )
        self.options = replace(options, labels=carried, **parts)

    @classmethod
    def of(cls, raw: RawTable, options: TableOptions) -> Self | None:
        return (
            cls(raw, options) if is_export(raw) and not _LAYOUT & options.given().keys() else None
        )

    def account(self) -> dict[str, Any]:
        return {"read": self.records, "left_out": dict(self.left_out.most_common())}

    def nothing_left(self) -> InputError:
        reasons = "".join(f"; {count:,} {why}" for why, count in self.left_out.most_common())
        return InputError(
            f"{self.raw.name} has no result to use: {self.records:,} records{reasons}."
        )

    def _read(self) -> Iterator[Band]:
        self.records, self.left_out = 0, Counter()
        for band in self._export.bands(self._given):
            plain, reasons = self._plain(band)
            self.records += len(band)
            self.left_out.update(reasons[reasons != ""].tolist())
            yield plain.take(reasons == "")

    def _plain(self, band: Band) -> tuple[Band, np.ndarray]:
        """The band's records in plain form, and for each the reason to leave it out, or ""."""
        present = tuple(part for part in _Codes._fields if part in self._at)
        distinct = joined_texts(band, [self._at[part] for part in present]).dictionary_encode()
        which = distinct.indices.to_numpy()
        codes = [_codes(present, text) for text in distinct.dictionary.to_pylist()]
        sample, value, limit = (self._texts(band, part) for part in ("sample", "value", "limit"))
        cells = self._vocabulary.read(band, [self._at["value"]], Marks("."))[0]
        flags = np.array([_flag(each) for each in codes])[which]
        # Older records have their condition in place of the value.
        worded = np.isin(cells.kind, (Kind.WORD, Kind.NONDETECT))
        said = each_distinct(value.filter(worded), lambda text: read_flag(text[:80]), int)
        said[cells.kind[worded] == Kind.NONDETECT] = Flag.UNDETECTED
        is_condition = worded.copy()
        is_condition[worded] = np.isin(said, BELOW + ABOVE)
        flags[is_condition] = said[is_condition[worded]]
        empty = is_condition | np.isin(cells.kind, (Kind.BLANK, Kind.GAP))

        has_limit = read_cells(limit, Marks(".")).hi > 0
        below, above = np.isin(flags, BELOW), np.isin(flags, ABOVE)
        below |= empty & (flags == Flag.ESTIMATE)
        needs_limit = (below & (empty | (cells.hi <= 0))) | (above & empty)
        # A number beside "present, but not quantified" is a guess, and only the limit is sure.
        takes_limit = has_limit & (needs_limit | ((flags == Flag.UNQUANTIFIED) & (cells.lo > 0)))
        lacks_limit = needs_limit & ~has_limit
        cases = {
            UNNAMED: pc.equal(pc.utf8_trim_whitespace(sample), "").to_numpy(zero_copy_only=False),
            NO_LIMIT: lacks_limit & (above | (self._given.limit is None)),
            NO_RESULT: empty & ~needs_limit,
            NOT_A_NUMBER: ~empty & ~np.isin(cells.kind, (Kind.VALUE, Kind.AMBIGUOUS)),
            CONTRADICTED: _contradicts(cells, below, above),
        }
        reasons = np.array([_reason(each) for each in codes], object)[which]
        for reason, applies in cases.items():
            reasons[applies & (reasons == "")] = reason

        named = [_analyte(each, of_limit) for each in codes for of_limit in (False, True)]
        analyte, unit = (
            text_array(list(t)).take(2 * which + takes_limit) for t in zip(*named, strict=True)
        )
        value = pc.if_else(
            takes_limit, limit, pc.if_else(lacks_limit, pa.scalar("ND", TEXT), value)
        )
        sign = text_array(["", "<", ">"]).take(below + 2 * above)
        columns = [sample, analyte, value, unit, sign, *map(band.as_typed, self._labels)]
        return Band(band.rows, pa.concat_arrays(columns)), reasons

    def _texts(self, band: Band, part: str) -> pa.Array:
        if part not in self._at:
            return pa.repeat(pa.scalar("", TEXT), len(band))
        return band.as_typed(self._at[part])


def _find(raw: RawTable) -> dict[str, int]:
    """Where each part is. R and pandas put a point or an underscore for the slash."""
    if not len(_NEEDED) <= len(raw.header) <= 1000:
        return {}
    places = {_letters(name): at for at, name in reversed(list(enumerate(raw.header)))}
    return {
        part: places[key]
        for part, headers in HEADERS.items()
        for key in map(_letters, headers)
        if key in places
    }


def _letters(name: Any) -> str:
    return re.sub("[^a-z]", "", str(name).casefold())


def _contradicts(cells: Cells, below: np.ndarray, above: np.ndarray) -> np.ndarray:
    interval = cells.lo < cells.hi
    return interval & ((below & (cells.lo > -np.inf)) | (above & (cells.hi < np.inf)))


@lru_cache(maxsize=2**14)
def _codes(parts: tuple[str, ...], joined: str) -> _Codes:
    return _Codes(**dict(zip(parts, parts_of(joined), strict=False)))


@lru_cache(maxsize=2**14)
def _flag(codes: _Codes) -> Flag:
    flags = [_QUALIFIERS.get(code) or read_code(code) for code in codes_in(codes.qualifier)]
    flags.append(read_flag(codes.condition))
    return max((flag for flag in flags if flag != Flag.UNKNOWN), default=Flag.NONE)


@lru_cache(maxsize=2**14)
def _reason(codes: _Codes) -> str:
    activity = fold(codes.activity)
    is_replicate = _REPLICATE.search(activity) and not _NOT_WATER.search(activity)
    if "blank" in activity or (activity.startswith("qualitycontrol") and not is_replicate):
        return QUALITY_CONTROL
    if "rejected" in fold(codes.status) or _flag(codes) == Flag.REJECTED:
        return REJECTED
    if fold(codes.condition) == "systematiccontamination":
        return CONTAMINATED
    if _flag(codes) == Flag.ABSENT:
        return NO_RESULT
    return "" if codes.characteristic else UNNAMED


@lru_cache(maxsize=2**14)
def _analyte(codes: _Codes, of_limit: bool) -> tuple[str, str]:
    """The analyte's name and unit. USGS gives the speciation in the unit, as in `mg/l asNO3`."""
    unit = tidy(codes.limit_unit) if of_limit and tidy(codes.limit_unit) else tidy(codes.unit)
    speciation = tidy(codes.speciation)
    if found := _SPECIATION.search(unit) or (of_limit and _SPECIATION.search(codes.unit)):
        speciation, unit = f"as {found[1]}", _SPECIATION.sub("", unit)
    medium, fraction = (
        tidy(unicodedata.normalize("NFKC", code)).casefold().rstrip(".")
        for code in (codes.medium, codes.fraction)
    )
    parts = [codes.characteristic, fraction, speciation]
    parts.append(f"in {medium}" if medium not in ("", "water") else "")
    return ", ".join(filter(None, parts)), unit
