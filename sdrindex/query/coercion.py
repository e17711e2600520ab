"""Type coercion for the user's SQL expressions: each operand is converted to the type that its operator needs.

sqlglot parses the expression. Each use of a field becomes a column that holds one view of it, each literal is converted
to match, and SQLite evaluates the result. An operand that cannot be converted is an error.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import isinf
from typing import Any, ClassVar

from sqlglot import exp, parse_one
from sqlglot.dialects.sqlite import SQLite
from sqlglot.errors import SqlglotError

from sdrindex.errors import QueryError
from sdrindex.query import fields
from sdrindex.query.fields import Field, FieldKind, FieldValue, ViewName, parse_sql_number
from sdrindex.query.filters import Sandbox
from sdrindex.readers.values import DAY_LENGTH, MIN_UNIX_SECONDS, parse_date

type Node = Any  # a node of sqlglot's syntax tree

_ORDERINGS = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_COMPARISONS = (*_ORDERINGS, exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Is, exp.In)
_LOGIC = (exp.And, exp.Or, exp.Not)
_PREDICATES = (*_COMPARISONS, *_LOGIC, exp.Like, exp.Glob, exp.Escape, exp.Exists)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.BitwiseAnd, exp.BitwiseOr)
_JSON_OPERATORS = (exp.JSONExtract, exp.JSONExtractScalar)
_TEXT_OPERATORS = (exp.Like, exp.Glob, exp.DPipe, exp.Collate, exp.Cast, *_JSON_OPERATORS)
_NULL_TESTS = (exp.Is, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Case, exp.Select)
_NULL_FUNCTIONS = {"coalesce", "ifnull", "iif", "if", "typeof", "concat", "concat_ws", "printf", "format", "quote"}

_MATH_FUNCTIONS = {"abs", "avg", "ceil", "ceiling", "exp", "floor", "ln", "log", "log10", "log2", "median", "mod"}
_MATH_FUNCTIONS |= {"number", "pow", "power", "round", "sign", "sqrt", "sum", "total", "trunc"}
_TEXT_FUNCTIONS = {"concat", "concat_ws", "glob", "instr", "length", "like", "lower", "ltrim", "replace", "rtrim"}
_TEXT_FUNCTIONS |= {"substr", "substring", "trim", "upper", "json_each", "json_extract"}
_SQLITE_DATE_FUNCTIONS = {"date", "datetime", "julianday", "strftime", "time", "unixepoch"}
_DATE_RESULTS = {"date", "datetime", "day", "month"}
_NUMBER_RESULTS = {*_MATH_FUNCTIONS, "count", "instr", "json_array_length", "julianday", "length", "unixepoch", "year"}
_JSON_EACH_COLUMNS = {"key", "value", "type", "atom", "id", "parent", "fullkey", "path"}
_RANGE_ADVICE = "write a range as year BETWEEN 1945 AND 1960, and a list as year IN (1945, 1960)"
_DATE_ADVICE = "quote a date, as in '2024-03-09' or '2024-03'"


class _VerbatimSQLite(SQLite):
    """SQLite's dialect, except that sqlglot does not translate function calls and JSON paths to portable ones."""

    def to_json_path(self, path: Node) -> Node:
        """Return `path` unparsed."""
        return path

    class Parser(SQLite.Parser):  # type: ignore[misc, valid-type]
        FUNCTIONS: ClassVar[dict[str, Any]] = {}
        LAMBDAS: ClassVar[dict[Any, Any]] = {}  # or `f(a -> b)` would be one
        FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {"CAST": SQLite.Parser.FUNCTION_PARSERS["CAST"]}

    class Generator(SQLite.Generator):  # type: ignore[misc, valid-type]
        TYPE_MAPPING: ClassVar[dict[Any, str]] = {}


def coerce_expression(sandbox: Sandbox, expression: str, is_condition: bool, strict: bool) -> tuple[str, bool]:
    """Return `expression` as SQL over views that it adds to `sandbox`, and whether a null operand can make it true.

    A `strict` condition must consist of explicit comparisons of fields.
    """
    try:
        root = exp.Paren(this=parse_one(expression, dialect=_VerbatimSQLite))
        tests_null = any(isinstance(n, _NULL_TESTS) or _get_function_name(n) in _NULL_FUNCTIONS for n in root.walk())
        if strict and not root.find(exp.Column):
            raise QueryError("it names no field: compare a field with a value")
        return _Coercer(sandbox, strict).coerce_tree(root, is_condition), tests_null
    except (SqlglotError, RecursionError) as error:
        raise QueryError(f"it cannot be parsed ({str(error).partition('.')[0][:80]}): simplify it") from None


def _get_function_name(node: Node) -> str | None:
    """Return the lower-case name of the function that `node` calls, or None if it is no call."""
    return node.name.lower() if isinstance(node, exp.Anonymous) else None


def _list_results(node: Node, as_text: bool = False) -> list[Node]:
    """Return the subexpressions whose value `node` may pass on unchanged, such as the arguments of coalesce().

    `as_text` does not descend into the functions that compare their arguments, which need their own types.
    """
    if (name := _get_function_name(node)) in ("min", "max", "nullif") and as_text:
        return [node]
    if isinstance(node, (exp.Paren, exp.Subquery, exp.Alias)):
        children = [node.this]
    elif isinstance(node, exp.Case):
        children = [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default")]
    elif name in ("coalesce", "ifnull", "min", "max") or (isinstance(node, exp.Select) and len(node.expressions) == 1):
        children = node.expressions
    elif name in ("iif", "if", "nullif"):
        children = node.expressions[:1] if name == "nullif" else node.expressions[1:]
    else:
        return [] if node is None or isinstance(node, exp.Null) else [node]
    return [result for child in children for result in _list_results(child, as_text)]


def _is_constant(node: Node) -> bool:
    """Return whether `node` has the same value for every article."""
    return not node.find(exp.Column, exp.Select, exp.Star, exp.Window, exp.Tuple) and not any(
        _get_function_name(child) in ("random", "count", "sum", "total", "group_concat") for child in node.walk()
    )


def _format_sql(node: Node) -> str:
    """Return the SQL text of `node`."""
    return str(node.sql(_VerbatimSQLite, comments=False, normalize_functions=False))


def _build_call(name: str, *arguments: Node) -> Node:
    """Return a call of the SQL function `name`."""
    return exp.Anonymous(this=name, expressions=list(arguments))


def _wrap_node(node: Node, build_wrapper: Callable[[Node], Node]) -> None:
    """Replace `node` in its tree by `build_wrapper(node)`."""
    placeholder = node.replace(exp.Null())
    placeholder.replace(build_wrapper(node))


class _Coercer:
    """Rewrites one syntax tree in place, from its leaves to its root."""

    def __init__(self, sandbox: Sandbox, strict: bool) -> None:
        self._sandbox, self._strict = sandbox, strict
        self._fields: dict[str, Field] = {}  # by the key in a column node's `meta`

    def coerce_tree(self, root: Node, is_condition: bool) -> str:
        """Coerce every operand below `root`, and return the SQL."""
        nodes = list(root.dfs())
        for node in nodes:
            node.meta["label"] = _format_sql(node)[:60] if isinstance(node, exp.Func | exp.DPipe) else None
        for column in list(root.find_all(exp.Column)):
            self._bind_column(column)
        for node in reversed(nodes):
            self._coerce_operands(node)
        if is_condition:
            self._coerce_condition(root.this)
        return self._render_sql(root)

    def _bind_column(self, column: Node) -> None:
        """Mark `column` with its field, unless it may belong to a table in a subquery other than `articles`."""
        if (name := fields.find_field_name(self._sandbox.snapshot, column.name)) is None:
            return
        field, select = fields.get_field(self._sandbox.snapshot, name), column.parent_select
        if isinstance(column.parent, exp.Select) and column.arg_key == "expressions":
            _wrap_node(column, lambda node: exp.alias_(node, name, quoted=True, copy=False))
        while select:
            for clause in filter(None, [select.args.get("from_"), *(select.args.get("joins") or ())]):
                source = clause.this
                if source.name.lower() == "articles" or column.table not in ("", source.alias_or_name):
                    continue
                if _get_function_name(source.this) is None or name.lower() in _JSON_EACH_COLUMNS:
                    self._sandbox.add_column(field, field.default_view, name)
                    return
            select = select.parent_select
        column.meta["field"], self._fields[name] = name, field

    def _get_field(self, node: Node) -> Field | None:
        """Return the field that `node` reads, or None if it is no bound column."""
        return self._fields.get(node.meta.get("field"))

    def _get_kind(self, node: Node) -> FieldKind:
        """Return the type of the non-constant `node`. What is unknown counts as text."""
        name = _get_function_name(node)
        if field := self._get_field(node):
            return field.kind
        if name in _DATE_RESULTS:
            return "date"
        is_numeric_cast = isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.NUMERIC_TYPES)
        is_number = is_numeric_cast or name in _NUMBER_RESULTS or isinstance(node, (*_ARITHMETIC, *_PREDICATES))
        return "number" if is_number else "text"

    def _coerce_operands(self, node: Node) -> None:
        """Convert the direct operands of `node`, whose own operands are converted already."""
        name, children = _get_function_name(node), list(node.iter_expressions())
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            if (field := self._get_field(node.this)) and field.kind != "text":
                self._convert_node(node.this, "text")
                _wrap_node(node.this, lambda column: _build_call("nullif", column, exp.Literal.string("")))
        elif isinstance(node, _COMPARISONS):
            if any(isinstance(child, _PREDICATES) for child in children):
                raise QueryError(f"comparisons cannot be chained: {_RANGE_ADVICE}")
            operands = [node.this, *(child for child in children if child is not node.this)]
            is_row = all(isinstance(operand, exp.Tuple) for operand in operands)
            for group in zip(*(row.expressions for row in operands), strict=True) if is_row else [operands]:
                self._coerce_comparison(group, isinstance(node, _ORDERINGS))
        elif isinstance(node, exp.Case) and node.this:
            self._coerce_comparison([node.this, *(branch.this for branch in node.args["ifs"])], False)
        elif isinstance(node, (exp.Case, *_LOGIC)) or name in ("iif", "if"):
            conditions = [branch.this for branch in node.args["ifs"]] if isinstance(node, exp.Case) else children
            for condition in conditions[:1] if name else conditions:
                self._coerce_condition(condition)
        elif isinstance(node, _ARITHMETIC) or name in _MATH_FUNCTIONS:
            self._convert_variables(children, "number")
        elif name in ("year", "month", "day"):
            for result in _list_results(children[0]):
                self._convert_node(result, "date")
        elif name in _SQLITE_DATE_FUNCTIONS:
            self._coerce_date_argument(children[name == "strftime" :])
        elif name in ("min", "max") or isinstance(node, exp.Ordered):
            for result in (result for child in children for result in _list_results(child)):
                if field := self._get_field(result):
                    result.meta["default_view"] = field.kind
        elif isinstance(node, exp.Cast) and self._get_kind(node) == "number":
            for result in _list_results(node.this):
                if field := self._get_field(result):
                    self._convert_node(result, "number" if field.is_numeric else "text")
        elif isinstance(node, _TEXT_OPERATORS) or name in _TEXT_FUNCTIONS:
            self._convert_variables(children, "text")
            # A nested value has a type of its own, like any field.
            is_path = isinstance(node, _JSON_OPERATORS) or name == "json_extract"
            if is_path and children[0].meta.get("field") and not isinstance(node, exp.JSONExtract):
                self._derive_field(node, f"json_valid({self._render_sql(children[0])})")

    def _coerce_condition(self, node: Node) -> None:
        """Check that `node` is meant as a truth value, and read it as a number."""
        if isinstance(inner := node.unnest(), _PREDICATES):
            return
        is_whole_condition = node.parent.parent is None or isinstance(node.parent, exp.And)
        if _is_constant(inner) and not (is_whole_condition and _format_sql(inner) in ("1", "TRUE")):
            raise QueryError(f"{_format_sql(inner)[:40]} is a value, not a condition: {_RANGE_ADVICE}")
        field = self._get_field(inner)
        if self._strict and not (field and set(field.distinct_values) <= {0, 1}):
            label = inner.meta.get("label") or _format_sql(inner)[:40]
            raise QueryError(f"{label} is no comparison: add one, as in > 0")
        self._convert_variables([node], "number")

    def _coerce_date_argument(self, arguments: list[Node]) -> None:
        """Convert the first of `arguments`, which are the time value and modifiers of one of SQLite's functions."""
        if not arguments or _is_constant(arguments[0]):
            return
        results = _list_results(arguments[0])
        if any(modifier.name.lower() in ("unixepoch", "julianday") for modifier in arguments[1:]):
            self._convert_variables(arguments[:1], "number")
        elif any(self._get_field(result) or self._get_kind(result) != "number" for result in results):
            _wrap_node(arguments[0], lambda argument: _build_call("_first_day", argument))
            self._convert_variables(arguments[:1], "date")

    def _coerce_comparison(self, operands: Sequence[Node], is_ordering: bool) -> None:
        """Convert `operands`, of which the first is compared with the others, to one type."""
        results = [result for operand in operands for result in _list_results(operand)]
        variables = [result for result in results if not _is_constant(result)]
        constants = [(result, self._evaluate_constant(result)) for result in results if _is_constant(result)]
        if not variables or any(isinstance(result, exp.Tuple | exp.Select | exp.Star) for result in variables):
            return
        for node, value in constants if "date" in map(self._get_kind, variables) else ():
            if isinstance(node, exp.Sub | exp.Div) and isinstance(value, int | float) and value < MIN_UNIX_SECONDS:
                raise QueryError(f"{_format_sql(node)[:40]} is arithmetic, not a date: {_DATE_ADVICE}")
        view = self._choose_view(variables, [value for _, value in constants], is_ordering)
        day_first = None
        if view.startswith("date"):
            bound_fields = list(filter(None, map(self._get_field, variables)))
            day_first = bound_fields[0].day_first if bound_fields else None
            _wrap_node(operands[0], lambda node: exp.Collate(this=exp.Paren(this=node), expression=exp.var("by_time")))
        for node in variables:
            self._convert_node(node, view)
        converted = [(node, _convert_constant(node, value, view, day_first)) for node, value in constants]
        for node, value in converted:
            if view.startswith("date") and isinstance(node.parent, exp.In):
                # IN searches a sorted list, which needs periods that do not overlap.
                value = min((other for _, other in converted if other and str(value).startswith(str(other))),
                            key=lambda other: len(str(other)), default=value)  # fmt: skip
            if view != "text" and not (view.startswith("number") and isinstance(value, float) and isinf(value)):
                node.replace(exp.convert(value))

    def _choose_view(self, variables: list[Node], constants: list[FieldValue], is_ordering: bool) -> ViewName:
        """Return the type in which to compare `variables` with each other and with the values `constants`."""
        kinds = {self._get_kind(node) for node in variables}
        bound_fields = list(filter(None, map(self._get_field, variables)))
        are_fields = len(bound_fields) == len(variables)
        are_numeric = are_fields and all(field.is_numeric for field in bound_fields)
        texts = [value for value in constants if isinstance(value, str)]
        numbers = [value for value in constants if isinstance(value, int | float)]
        words = [text for text in texts if parse_sql_number(text) is None]
        dates = [text for text in texts if parse_date(text, True) or parse_date(text, False)]
        has_spelled_date = bool(set(dates) & set(words))

        is_date: object
        if "date" in kinds:
            # Unix times are compared as numbers with what cannot be a date, as in `created > edited - 60`.
            has_quantity = set(numbers) in ({0}, {1}) or any(
                self._get_kind(node) == "number" and not ((field := self._get_field(node)) and field.has_numeric_dates)
                for node in variables
            )
            has_quantity |= not self._strict and any(number and not parse_date(number) for number in numbers)
            is_date = not (has_quantity and bound_fields and all(field.is_numeric for field in bound_fields)) or dates
        elif "number" in kinds:
            may_hold_dates = any(field.has_timestamps or field.has_serial_dates for field in bound_fields)
            is_date = has_spelled_date or (dates and may_hold_dates)
        else:
            has_day = any(len(text) >= DAY_LENGTH for text in set(dates) & set(words))
            is_date = is_ordering and dates and (has_day or (are_fields and (has_spelled_date or not are_numeric)))
        if is_date:
            # A placeholder such as 'unknown' can be tested for. A mistyped date is an error.
            placeholders = [
                text
                for text in texts
                if text not in dates
                and (not any(map(str.isdigit, text)) or any(text in field.distinct_values for field in bound_fields))
            ]
            if is_ordering or not placeholders:
                return "date"
            return "text" if len(placeholders) == len(constants) else "date or text"
        if is_ordering:
            return "number" if kinds != {"text"} or numbers or (are_numeric and not words) else "text"
        if not numbers and (kinds == {"text"} or (words and words == texts)):
            return "text"
        is_exact = all(parse_sql_number(number, exact=True) is not None for number in numbers)
        return "number" if "text" not in kinds and not words and is_exact else "number or text"

    def _evaluate_constant(self, node: Node) -> FieldValue:
        """Return the value of the constant `node`, with all the digits of an integer literal."""
        if node.is_string:
            return str(node.name)
        with suppress(ValueError):
            return int(_format_sql(node))
        return self._sandbox.evaluate_constant(_format_sql(node))

    def _convert_variables(self, operands: Sequence[Node], view: ViewName) -> None:
        """Convert each non-constant result of `operands` to `view`."""
        for result in [result for operand in operands for result in _list_results(operand, view == "text")]:
            if not _is_constant(result) and not isinstance(result, exp.Distinct):
                self._convert_node(result, view)

    def _convert_node(self, node: Node, view: ViewName) -> None:
        """Make `node` give values as in `view`."""
        if not self._get_field(node):
            if view == "text" or view.startswith(self._get_kind(node)):
                return
            if not (column := self._derive_field(node)):
                _wrap_node(node, lambda argument: _build_call(f"_to_{view.replace(' ', '_')}", argument))
                return
            node = column
        node.meta["view"] = view

    def _derive_field(self, node: Node, guard: str = "1") -> Node | None:
        """Evaluate `node` where the SQL `guard` holds, and replace it by a column of those values, which is returned.

        Return None for a `node` that depends on more than one article's fields.
        """
        columns = list(node.find_all(exp.Column))
        if node.parent_select or node.find(exp.Select) or not columns or not all(map(self._get_field, columns)):
            return None
        source, key = self._fields[columns[0].meta["field"]], f" {len(self._fields)}"
        values = self._sandbox.evaluate_rows(f"CASE WHEN {guard} THEN {self._render_sql(node)} END")
        values = [value.hex() if isinstance(value, bytes) else value for value in values]
        self._fields[key] = Field(source.name, values, source.conventions, node.meta.get("label"))
        column = exp.column(key, quoted=True)
        column.meta["field"] = key
        return node.replace(column)

    def _render_sql(self, node: Node) -> str:
        """Return the SQL of `node`, after pointing each field in it to the sandbox's column for its view."""
        for column in node.find_all(exp.Column):
            if field := self._get_field(column):
                view = column.meta.get("view") or column.meta.get("default_view") or field.default_view
                column.set("this", exp.to_identifier(self._sandbox.add_column(field, view), quoted=True))
        return _format_sql(node)


def _convert_constant(node: Node, value: FieldValue, view: ViewName, day_first: bool | None) -> FieldValue:
    """Return `value`, of the constant `node`, converted to `view`. Raises QueryError if that is impossible."""
    if view == "text":
        return value
    label = _format_sql(node)[:40]
    if view.startswith("number"):
        number = parse_sql_number(value, exact=view != "number")
        if number is None and value is not None and view == "number":
            raise QueryError(f"{label} is compared with numbers, but is no number: use one, or CAST the field AS TEXT")
        return str(value) if number is None and value is not None else number
    if value in (0, ""):  # as in coalesce(created, 0), which sorts before every date
        return ""
    if (date := parse_date(value) or parse_date(value, day_first)) or (view != "date" and isinstance(value, str)):
        return date or value
    if parse_date(value, True):
        raise QueryError(f"{label} may have the day or the month first: write the year first, as in '2024-03-09'")
    if isinstance(value, int | float):
        raise QueryError(f"{label} is compared with a date, not a number: {_DATE_ADVICE}, or use strftime() for a part")
    raise QueryError(f"{label} is compared with dates, but is no date: {_DATE_ADVICE}")
