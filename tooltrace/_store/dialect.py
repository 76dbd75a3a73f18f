"""The SQL that DuckDB and ClickHouse spell differently."""

import re
from abc import ABC, abstractmethod


class Dialect(ABC):
    """Builds SQL for one database. Each method takes SQL expressions and returns one.

    Pass text as `$name`, never inline. Aggregates skip NULLs, take only the rows that meet `where`,
    and are NULL over no rows.
    """

    @abstractmethod
    def quantile(self, value: str, level: float, where: str = "true") -> str:
        """Aggregate: the nearest-rank quantile."""

    @abstractmethod
    def arg_min(self, value: str, by: str, where: str = "true") -> str:
        """Aggregate: the value, among those not NULL, in the row where `by` is least."""

    @abstractmethod
    def arg_max(self, value: str, by: str, where: str = "true") -> str:
        """Aggregate: the value, among those not NULL, in the row where `by` is greatest."""

    @abstractmethod
    def epoch(self, time: str) -> str:
        """Seconds since 1970, as a float."""

    def bucket(self, time: str, seconds: float | str, origin: float | str = 0) -> str:
        """The integer number of the `seconds`-long bucket that holds `time`.

        Bucket 0 starts at `origin`, in seconds since 1970.
        """
        return f"CAST(floor(({self.epoch(time)} - {origin}) / {seconds}) AS BIGINT)"

    @abstractmethod
    def contains(self, text: str, part: str) -> str:
        """Whether `text` holds `part`, whatever the case. False for NULL; no wildcards."""

    @abstractmethod
    def left(self, text: str, chars: int) -> str:
        """The first characters."""

    @abstractmethod
    def matches(self, text: str, pattern: str) -> str:
        """Whether an RE2 pattern is found anywhere in `text`."""

    @abstractmethod
    def literal(self, text: str) -> str:
        """`text` as a constant, for SQL that can take no parameters, such as a view's."""

    @abstractmethod
    def replace_all(self, text: str, pattern: str, replacement: str) -> str:
        """`text` with every match of an RE2 pattern replaced."""

    @abstractmethod
    def each(self, array: str) -> str:
        """One row per element. Use it once in a subquery's SELECT list, and aggregate outside."""

    @abstractmethod
    def json_value(self, json: str, key: str) -> str:
        """The value under a top-level key as JSON text, so a string is quoted. NULL if absent."""

    @abstractmethod
    def json_text(self, json: str, key: str) -> str:
        """As `json_value`, but a string is not quoted, and null is NULL."""


class DuckDBDialect(Dialect):
    def quantile(self, value: str, level: float, where: str = "true") -> str:
        return f"quantile_disc({value}, {level}) FILTER (WHERE {where})"

    def arg_min(self, value: str, by: str, where: str = "true") -> str:
        return f"arg_min({value}, {by}) FILTER (WHERE {where})"

    def arg_max(self, value: str, by: str, where: str = "true") -> str:
        return f"arg_max({value}, {by}) FILTER (WHERE {where})"

    def epoch(self, time: str) -> str:
        return f"(epoch_us({time}) / 1e6)"

    def contains(self, text: str, part: str) -> str:
        return f"coalesce(contains(lower({text}), lower({part})), false)"

    def left(self, text: str, chars: int) -> str:
        return f"left({text}, {chars})"

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, {pattern})"

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def replace_all(self, text: str, pattern: str, replacement: str) -> str:
        return f"regexp_replace({text}, {pattern}, {replacement}, 'g')"

    def each(self, array: str) -> str:
        return f"unnest({array})"

    def json_value(self, json: str, key: str) -> str:
        # A JSON pointer, because a path would give meaning to dots and stars in the key.
        pointer = f"'/' || replace(replace({key}, '~', '~0'), '/', '~1')"
        value = f"CAST(json_extract({json}, {pointer}) AS VARCHAR)"
        return f"(CASE WHEN json_valid({json}) THEN {value} END)"

    def json_text(self, json: str, key: str) -> str:
        return f"json_extract_string({self.json_value(json, key)}, '$')"


class ClickHouseDialect(Dialect):
    def quantile(self, value: str, level: float, where: str = "true") -> str:
        # Keeping 8 bits of the mantissa errs by under 0.2%, and leaves so few distinct values that
        # counting them takes little memory, for any number of calls. The rank stays exact.
        bits = f"reinterpretAsUInt64(toFloat64({value})) + {2**43}"
        rounded = f"reinterpretAsFloat64(bitAnd({bits}, {2**64 - 2**44}))"
        # Sizes and counts have few values anyway, and would look wrong if rounded.
        rounded = f"if({value} = trunc({value}), toFloat64({value}), {rounded})"
        # A hair less, so that 0.07 * 100 is not taken for more than 7.
        level = max(0.0, level - 1e-13)
        return f"quantileExactWeightedOrNullIf({level!r})({rounded}, 1, {where})"

    def arg_min(self, value: str, by: str, where: str = "true") -> str:
        return f"argMinOrNullIf({value}, {by}, {where})"

    def arg_max(self, value: str, by: str, where: str = "true") -> str:
        return f"argMaxOrNullIf({value}, {by}, {where})"

    def epoch(self, time: str) -> str:
        return f"(toUnixTimestamp64Micro({time}) / 1e6)"

    def contains(self, text: str, part: str) -> str:
        return f"coalesce(positionCaseInsensitiveUTF8({text}, {part}) > 0, false)"

    def left(self, text: str, chars: int) -> str:
        return f"leftUTF8({text}, {chars})"

    def matches(self, text: str, pattern: str) -> str:
        return f"match({text}, {pattern})"

    def literal(self, text: str) -> str:
        # Braces, percent signs and dollars are escaped too, because they mark parameters.
        return "'" + re.sub(r"[\\'{%$\x00-\x1f]", lambda c: f"\\x{ord(c[0]):02x}", text) + "'"

    def replace_all(self, text: str, pattern: str, replacement: str) -> str:
        return f"replaceRegexpAll({text}, {pattern}, {replacement})"

    def each(self, array: str) -> str:
        return f"arrayJoin({array})"

    def json_value(self, json: str, key: str) -> str:
        return f"nullIf(JSONExtractRaw(coalesce({json}, ''), {key}), '')"

    def json_text(self, json: str, key: str) -> str:
        value = f"nullIf({self.json_value(json, key)}, 'null')"
        return f"if(startsWith({value}, '\"'), JSONExtractString({value}), {value})"
