"""Numbers and dates as spreadsheets and exports spell them.

`1.250` and `03/04/2024` have two readings each, so the parsers take a convention, which is detected per column.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from math import isfinite

type FieldValue = str | int | float | None

DAY_LENGTH = len("2024-03-09")
MIN_UNIX_SECONDS = 10**8  # smaller numbers are years, or dates such as 20240309
_MAX_UNIX_SECONDS = 10**11  # larger numbers are in milliseconds, or a finer unit
_EPOCH = datetime(1970, 1, 1)
_SERIAL_DAY_RANGE = (25_569, 73_051)  # 1970 to 2100, as spreadsheets count days
_MAX_VALUE_LENGTH = 100

_PLAIN_NUMBER = re.compile(r"[-+]?(?:([0-9]+)|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)")
_NUMBER_TEMPLATE = r"""
    (?P<sign> [-+−(]? ) (?: [$€£¥₹] \s? (?P<inner_sign> -? ) )?
    (?P<integer> [0-9]* | [1-9][0-9]{0,2} (?P<group> [GROUP\s'’] ) (?: [0-9]{2,3} (?P=group) )* [0-9]{3} )
    (?: [DECIMAL] (?P<fraction> [0-9]+ ) )? (?P<exponent> [eE][-+]?[0-9]+ )? (?: \s? [$€£¥₹%] )? (?P<end> [-)]? )
"""
_NUMBER_BY_DECIMAL_COMMA = {
    False: re.compile(_NUMBER_TEMPLATE.replace("GROUP", ",").replace("DECIMAL", "."), re.VERBOSE),
    True: re.compile(_NUMBER_TEMPLATE.replace("GROUP", ".").replace("DECIMAL", ","), re.VERBOSE),
}
_FULLWIDTH_TO_ASCII = str.maketrans("０１２３４５６７８９．，－", "0123456789.,-")

_YEAR_OR_MONTH = re.compile(r"[0-9]{4}(-(0[1-9]|1[0-2]))?")
_COMPACT_TIMESTAMP = re.compile(r"((?:19|20)[0-9]{6})([0-9]{6})")
_CLOCK = re.compile(
    r"(?<![0-9:+])([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9](?:[.,][0-9]+)?))?(?:\s*([AP])\.?M\b\.?)?(?![0-9:])"
)
# With dots and a two-digit year, the day and the month need two digits too: 1.2.10 is a version.
_YEAR_LAST = re.compile(
    r"(?![0-9]\.[0-9]+\.[0-9]{2}\b|[0-9]+\.[0-9]\.[0-9]{2}\b)"
    r"((?:[A-Z]+,? )?)([0-9]{1,2})([-/]|\. ?)([0-9]{1,2})\3([0-9]{4}|[0-9]{2})\b"
)
_OTHER_DATE = re.compile(
    r"[0-9]{4}([-/.])[0-9]{1,2}\1[0-9]|([0-9]{4}/[0-9]{1,2}|[0-9]{1,2}/[0-9]{4})$"
    r"|.*(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)"
)
# dateutil gives "GMT+0100" the POSIX sign, which is the opposite of JavaScript's, and rejects its "(zone name)".
_ZONE_DECORATION = re.compile(r"(?:GMT|UTC)(?=[-+][0-9])| \([A-Z ]+\)$")
_FIRST_FOUR_DIGIT_YEAR = 2069  # as in POSIX, 69 is 1969; dateutil takes the year within 50 of today
_CJK_SEPARATORS = str.maketrans("年月", "//", "日")
_UTC_OFFSET_HOURS = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}  # RFC 5322
_UTC_OFFSET_HOURS |= {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}


def parse_number(value: FieldValue, decimal_comma: bool = False) -> int | float | None:
    """Return `value` as a finite number, or None. Digit grouping, a currency sign and a percent sign are ignored."""
    if not isinstance(value, str):
        return value
    if len(text := value.strip()) > _MAX_VALUE_LENGTH:
        return None
    if (match := _PLAIN_NUMBER.fullmatch(text)) and (match[1] or not decimal_comma):
        number = int(text) if match[1] else float(text)
    else:
        match = _NUMBER_BY_DECIMAL_COMMA[decimal_comma].fullmatch(text.translate(_FULLWIDTH_TO_ASCII))
        if not match or not (match["integer"] or match["fraction"]) or (match["sign"] == "(") != (match["end"] == ")"):
            return None
        digits = match["integer"].replace(match["group"] or " ", "")
        suffix = f".{match['fraction'] or 0}{match['exponent'] or ''}"
        number = float(digits + suffix) if match["fraction"] or match["exponent"] else int(digits)
        if match["sign"] in ("-", "−", "(") or match["inner_sign"] or match["end"]:
            number = -number
    return number if isfinite(number) else None


def detect_decimal_comma(values: Iterable[FieldValue]) -> set[bool]:
    """Return each `decimal_comma` that is the only one under which some text in `values` is a number."""
    conventions = set()
    for value in values:
        if isinstance(value, str) and ("," in value or "." in value):
            has_point, has_comma = parse_number(value) is not None, parse_number(value, True) is not None
            if has_point != has_comma:
                conventions.add(has_comma)
    return conventions


def convert_to_unix_seconds(number: float) -> float:
    """Scale the Unix time `number`, in seconds or a unit that is finer by a power of 1,000, to seconds."""
    for unit in (1, 10**3, 10**6):
        if number < _MAX_UNIX_SECONDS * unit:
            return number / unit
    return number / 10**9


def parse_date(value: FieldValue, day_first: bool | None = None) -> str | None:
    """Return `value` as an ISO year, month, day or UTC timestamp, as precise as the input, or None for no date.

    With `day_first` None, a value that has two readings has none.
    """
    text = str(value).strip()
    if len(text) > _MAX_VALUE_LENGTH:
        return None
    try:
        if not isinstance(value, str) or text.replace(".", "", 1).isdecimal():
            if len(text) == 14 and (compact := _COMPACT_TIMESTAMP.fullmatch(text)):
                text = f"{compact[1]}T{compact[2]}"
            elif (number := float(text)) >= MIN_UNIX_SECONDS:
                return (_EPOCH + timedelta(seconds=convert_to_unix_seconds(number))).isoformat(" ")
            elif len(text := text.removesuffix(".0")) not in (4, 8) or not text.isdecimal():
                return None
        if len(text) < DAY_LENGTH and _YEAR_OR_MONTH.fullmatch(text):
            return text
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return _parse_spelled_date(text.upper(), day_first)
        return moment.date().isoformat() if len(text) <= DAY_LENGTH else _format_timestamp(moment)
    except ValueError, OverflowError:
        return None


def parse_serial_date(number: float | None) -> str | None:
    """Return the spreadsheet's day count `number` as an ISO day or timestamp, or None outside 1970 to 2099."""
    if number is None or not _SERIAL_DAY_RANGE[0] <= number < _SERIAL_DAY_RANGE[1]:
        return None
    moment = _EPOCH + timedelta(seconds=round((number - _SERIAL_DAY_RANGE[0]) * 86_400))
    return moment.isoformat(" ") if number % 1 else moment.date().isoformat()


def detect_day_first(values: Iterable[FieldValue]) -> tuple[set[bool], str | None]:
    """Return each `day_first` that some of `values` require, and the first value that has two readings, if any."""
    conventions, ambiguous_value = set(), None
    for value in values:
        if isinstance(value, str) and (match := _YEAR_LAST.match(value.strip().upper())):
            first, second = int(match[2]), int(match[4])
            if max(first, second) > 12:
                if (first > 12) not in conventions and parse_date(value):
                    conventions.add(first > 12)
            elif first != second and ambiguous_value is None and parse_date(value, True):
                ambiguous_value = value
    return conventions, ambiguous_value


def _format_timestamp(moment: datetime) -> str:
    """Return `moment` in UTC as ISO text without an offset. A naive `moment` is taken as UTC."""
    return moment.astimezone(UTC).isoformat(" ")[:-6] if moment.tzinfo else moment.isoformat(" ")


def _parse_spelled_date(text: str, day_first: bool | None) -> str | None:
    """Parse the upper-case, non-ISO `text`. Its time of day is split off, so that dateutil runs once per day."""
    if not (clock := _CLOCK.search(text)):
        midnight, length = _parse_day(text, day_first)
        if midnight and midnight.hour:  # as in "1 May 2024 3pm"
            return _format_timestamp(midnight)
        return midnight.isoformat()[:length] if midnight else None
    midnight, length = _parse_day(f"{text[: clock.start()].removesuffix('T')} 00:00 {text[clock.end() :]}", day_first)
    hour = int(clock[1])
    if midnight is None or length < DAY_LENGTH or hour > (12 if clock[4] else 23):
        return None
    if clock[4]:
        hour = hour % 12 + 12 * (clock[4] == "P")
    seconds = 3600 * hour + 60 * int(clock[2]) + float((clock[3] or "0").replace(",", "."))
    return _format_timestamp(midnight + timedelta(seconds=seconds))


@lru_cache(1 << 15)
def _parse_day(text: str, day_first: bool | None) -> tuple[datetime | None, int]:
    """Return the day that `text` names, or None, and the ISO length of its precision: a month or a day."""
    text, month = _ZONE_DECORATION.sub("", " ".join(text.translate(_CJK_SEPARATORS).split())), None
    if match := _YEAR_LAST.match(text):
        first, second = int(match[2]), int(match[4])
        if day_first is None and first != second and max(first, second) <= 12:
            return None, 0
        day, month = (first, second) if day_first or (day_first is None and first > 12) else (second, first)
        text = f"{month}/{day}/{match[5]}{text[match.end() :]}"
    elif not _OTHER_DATE.match(text):
        return None, 0
    from dateutil.parser import parse

    try:
        # dateutil fills what is absent from `default`, so two defaults reveal which parts `text` has.
        a, b = (parse(text, default=datetime(2000 + n, n, 8 * n), tzinfos=_get_utc_offset) for n in (1, 3))
    except ValueError, ArithmeticError, KeyError:
        return None, 0
    if (a.year, a.month) != (b.year, b.month) or month not in (None, a.month):
        return None, 0
    if a.year >= _FIRST_FOUR_DIGIT_YEAR and str(a.year) not in text:
        a, b = (moment.replace(year=moment.year - 100) for moment in (a, b))
    if a.day == b.day:
        return a, DAY_LENGTH
    return (a, len("2024-03")) if str(a.year) in text else (None, 0)


def _get_utc_offset(zone_name: str | None, offset_seconds: int | None) -> int | None:
    """Return the offset in seconds for dateutil, whatever the machine's zone. Raises KeyError for an unknown name."""
    return 3600 * _UTC_OFFSET_HOURS[zone_name] if zone_name and offset_seconds is None else offset_seconds
