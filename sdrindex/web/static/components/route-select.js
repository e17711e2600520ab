// A select bound to a route parameter, and the options for grouping articles by a field.

import { quoteIdentifier } from "../conditions.js";
import { getRoute, updateRoute } from "../router.js";
import { createElement, setChildren } from "./elements.js";
import { renderDeferred } from "./messages.js";

const MAX_GROUP_COUNT = 300; // a text field with more distinct values is treated as an identifier
const MAX_READABLE_GROUP_COUNT = 60; // for one chart
const MIN_LINE_GROUP_COUNT = 4; // with fewer groups, the default option falls back to a finer one
const DATE_UNITS = ["year", "month", "day"];

/**
 * Render a select bound to route parameter `paramName`, above the content that `loadContent` computes from its value.
 *
 * @param {Array[]} options [value, text, finerValue?], the default first. The default falls back to its `finerValue`
 *   if it yields fewer than MIN_LINE_GROUP_COUNT groups.
 * @param {Function} loadContent From an option's value, a promise of {content, groupCount?}.
 */
export function renderRouteSelect(paramName, label, options, loadContent) {
  const select = createElement("select", { onchange: () => updateRoute({ [paramName]: select.value }) });
  const contentContainer = createElement("div");
  let routeValue = null;
  async function loadOption(value, isDefault) {
    const option = options.find(([optionValue]) => optionValue === value);
    const initialRouteValue = routeValue;
    const listedOptions = option ? options : [...options, [value, value]];
    setChildren(select, listedOptions.map(([optionValue, text]) => createElement("option", { value: optionValue }, text))).value = value;
    const { content, groupCount } = await loadContent(value);
    const finerValue = option?.[2];
    const shouldRefine = isDefault && finerValue && groupCount < MIN_LINE_GROUP_COUNT && initialRouteValue === routeValue;
    return shouldRefine ? loadOption(finerValue, true) : content;
  }
  function syncWithRoute() {
    const value = getRoute().params[paramName];
    if (value === routeValue) return;
    routeValue = value;
    setChildren(contentContainer, renderDeferred(loadOption(value ?? options[0][0], value === undefined)));
  }
  syncWithRoute();
  return createElement("div", { class: "route-select", onroutechange: syncWithRoute },
    createElement("label", { class: "inline-label" }, label, select), contentContainer);
}

/** Build the [SQL expression, text, finer expression?] options for the `by` parameter from `fields`, dates and years first. */
export function buildGroupingOptions(fields) {
  // Each option is prefixed with its sort rank.
  const rankedOptions = fields.filter(({ values }) => values > 1).flatMap(({ name, kind, values: valueCount, articles: articleCount, examples }) => {
    const column = quoteIdentifier(name);
    if (kind === "date") {
      return DATE_UNITS.map((unit, index) =>
        [0, `${unit}(${column})`, `${name}, by ${unit}`, DATE_UNITS[index + 1] && `${DATE_UNITS[index + 1]}(${column})`]);
    }
    const isUnique = valueCount === articleCount;
    const rank = valueCount > MAX_READABLE_GROUP_COUNT ? 3 : 2;
    if (kind !== "number") return valueCount > MAX_GROUP_COUNT ? [] : [[isUnique ? 4 : rank, column, name]];
    const isYear = examples.every((value) => Number.isInteger(value) && value >= 1000 && value <= 2200);
    if (isYear) return [[0, column, name], valueCount > 20 && [1, `${column} / 10 * 10`, `${name}, by decade`]].filter(Boolean);
    return isUnique && valueCount > MAX_GROUP_COUNT ? [] : [[rank, column, name]];
  });
  return rankedOptions.sort(([a], [b]) => a - b).map(([, ...option]) => option);
}
