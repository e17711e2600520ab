// The filter is one SQL condition. These functions split it into its conjuncts, describe them, and add or replace one.

import { getRoute } from "./router.js";

const LITERAL = "'(?:[^']|'')*'";
const IDENTIFIER = '"(?:[^"]|"")*"';
const TOKEN_PATTERN = new RegExp(`${LITERAL}|${IDENTIFIER}|\`[^\`]*\`|\\[[^\\]]*\\]|--[^\\n]*|/\\*.*?(?:\\*/|$)|[\\p{L}\\p{N}_]+|\\S`, "gsu");
const EXPRESSION = `(?:${IDENTIFIER}|(?!\\b(?:not|or|and|case|is)\\b)[\\p{L}\\p{N}_ ()*/])+?`;
const COMPARISON_PATTERN = new RegExp(`^(${EXPRESSION}) *([<>!=]=|<>|[<>=]|\\bIS NOT\\b|\\bIS\\b) *(${LITERAL}|-?\\d[\\d.e+-]*)$`, "iu");
const NULL_TEST_PATTERN = new RegExp(`^nullif\\((${EXPRESSION}), ''\\) IS NULL$`, "u");
const CONTAINS_PATTERN = new RegExp(`^instr\\(lower\\((${IDENTIFIER})\\), lower\\((${LITERAL})\\)\\)$`);
const OPERATOR_SYNONYMS = { "==": "=", IS: "=", "!=": "IS NOT", "<>": "IS NOT" };

export const OPERATOR_LABELS = {
  "=": "is", "IS NOT": "is not", ">=": "is at least", "<=": "is at most", ">": "is over", "<": "is under", has: "contains",
};

/** Quote `name` as an SQL identifier, unconditionally because it may be a keyword such as `group`. */
export const quoteIdentifier = (name) => `"${name.replaceAll('"', '""')}"`;

const quoteLiteral = (value) => (typeof value === "number" ? `${value}` : `'${value.replaceAll("'", "''")}'`);
const unquoteToken = (token) => (/^['"]/.test(token) ? token.slice(1, -1).replaceAll(token[0].repeat(2), token[0]) : token);
const unquoteIdentifiers = (expression) => expression.replace(new RegExp(IDENTIFIER, "g"), unquoteToken);
const getExpressionKey = (expression) => unquoteIdentifiers(expression).replaceAll(" ", "").toLowerCase();

/** Build the SQL condition that compares `expression` to `value` by a key of OPERATOR_LABELS; null matches NULL and ''. */
export function buildCondition(expression, value, operator = "=") {
  if (value === null) return `nullif(${expression}, '') IS NULL`;
  return operator === "has" ? `instr(lower(${expression}), lower(${quoteLiteral(value)}))` : `${expression} ${operator} ${quoteLiteral(value)}`;
}

/** Split `sql` at each `keyword` outside quotes, brackets, CASE and BETWEEN, dropping its comments. */
function splitAtKeyword(sql, keyword) {
  const parts = [""];
  let depth = 0, offset = 0, isInBetween = false;
  for (const { 0: token, index } of sql.matchAll(TOKEN_PATTERN)) {
    const word = token.toLowerCase();
    if (word === "(" || word === "case") depth++;
    else if (word === ")" || word === "end") depth = Math.max(0, depth - 1);
    if (!depth && word === keyword && !isInBetween) parts.push("");
    else parts[parts.length - 1] += sql.slice(offset, index) + (/^(?:--|\/\*)/.test(token) ? " " : token);
    if (!depth && (word === "between" || word === "and")) isInBetween = word === "between";
    offset = index + token.length;
  }
  return parts.map((part) => part.trim()).filter(Boolean);
}

const isDisjunction = (sql) => splitAtKeyword(sql, "or").length > 1;

/** Parse one conjunct into {sql, label}, with the `key` of its left side and its `operator` if it is a simple comparison. */
function parseCondition(sql) {
  let match, expression, operator = "=", value = null;
  if ((match = sql.match(COMPARISON_PATTERN))) [, expression, operator, value] = match;
  else if ((match = sql.match(CONTAINS_PATTERN))) [expression, operator, value] = [match[1], "has", match[2]];
  else if ((match = sql.match(NULL_TEST_PATTERN))) [, expression] = match;
  else return { sql, label: sql };
  if (operator !== "has") operator = OPERATOR_SYNONYMS[operator.toUpperCase()] ?? operator.toUpperCase();
  const name = unquoteIdentifiers(expression).replace(/^(year|month|day)\((.*)\)$/, "$1 of $2").replace(/^(.*) \/ 10 \* 10$/, "decade of $1");
  const label = value === null ? `${name} has no value` : `${name} ${OPERATOR_LABELS[operator]} ${unquoteToken(value)}`;
  return { sql, label, key: getExpressionKey(expression), operator };
}

/** Return the parsed conjuncts of `where`, by default the route's filter. */
export function parseFilter(where = getRoute().params.where ?? "") {
  return (isDisjunction(where) ? [splitAtKeyword(where, null).join("")] : splitAtKeyword(where, "and")).map(parseCondition);
}

/** Join parsed `conditions` with AND. */
export const joinConditions = (conditions) =>
  conditions.map(({ sql }) => (conditions.length > 1 && isDisjunction(sql) ? `(${sql})` : sql)).join(" AND ");

/** Return the route's filter without its comparisons of `expression`. */
export const removeComparisons = (expression) => joinConditions(parseFilter().filter(({ key }) => key !== getExpressionKey(expression)));

/** Return the route's filter narrowed by the condition `sql`, which replaces the comparisons of its field that it overrides. */
export function addCondition(sql) {
  const added = parseCondition(sql);
  const isSameBound = ({ operator }) => "<>".includes(operator[0]) && operator[0] === added.operator[0];
  const isOverridden = (old) =>
    old.sql === sql || (old.key && old.key === added.key && (old.operator === "=" || added.operator === "=" || isSameBound(old)));
  const conditions = parseFilter();
  const kept = conditions.filter((old) => !isOverridden(old));
  const firstIndex = conditions.findIndex(isOverridden);
  return joinConditions(kept.toSpliced(firstIndex < 0 ? kept.length : firstIndex, 0, added));
}
