// DOM builders and number formatting. Strings only become text nodes, so index content is never parsed as HTML.

/** Return the document's first element that matches `selector`, or null. */
export const $ = (selector) => document.querySelector(selector);

/** Create a `tag` element with `attributes` and `children`; an `on*` attribute is a listener, and `href` may be a function. */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "href" && typeof value === "function") bindLazyHref(element, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  return setChildren(element, ...children);
}

/** Replace the children of `element` with the flattened, truthy `children`, and return `element`. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Set the `href` of `anchor` from `getHref()`, now and again just before the link is followed or copied. */
export function bindLazyHref(anchor, getHref) {
  const refreshHref = () => anchor.setAttribute("href", getHref());
  for (const type of ["pointerdown", "focus", "click"]) anchor.addEventListener(type, refreshHref);
  refreshHref();
}

/** Create a function that takes a promise, marks `element` busy and calls `render` with its value, skipping repeated or superseded promises. */
export function createAsyncRenderer(element, render) {
  let latestPromise, renderPromise;
  return (promise, ...renderArguments) => {
    if (promise === latestPromise) return renderPromise;
    latestPromise = promise;
    element.ariaBusy = true;
    return (renderPromise = promise.then((value) => {
      if (promise !== latestPromise) return;
      element.ariaBusy = false;
      render(value, ...renderArguments);
    }));
  };
}

/** Set `--item-colour` on `element` to `colour`, a theme variable's name or a CSS colour function, and return `element`. */
export function applyColour(element, colour) {
  // The content security policy forbids style attributes, but allows the CSSOM.
  if (colour) element.style.setProperty("--item-colour", colour.includes("(") ? colour : `var(--${colour})`);
  return element;
}

/** Create listeners that call `onChange(value)` on hover or focus, and `onChange(null)` when that ends. */
export function createHoverListeners(onChange, value) {
  const onEnter = () => onChange(value);
  const onLeave = () => onChange(null);
  return { onpointerenter: onEnter, onfocusin: onEnter, onpointerleave: onLeave, onfocusout: onLeave };
}

/** Format `fraction` (0 to 1) as a percentage, with one decimal below 10%. */
export const formatPercent = (fraction) =>
  fraction > 0 && fraction < 0.0005 ? "<0.1%" : `${(fraction * 100).toFixed(fraction > 0 && fraction < 0.0995 ? 1 : 0)}%`;

/** Format `number` with thousands separators. */
export const formatNumber = (number) => number.toLocaleString("en");

/** Format `count` with thousands separators, followed by `noun` in the singular or plural. */
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Truncate `text` to `maxLength` code points, including a trailing ellipsis. */
export const truncateText = (text, maxLength) =>
  [...text].length > maxLength ? `${[...text].slice(0, maxLength - 1).join("")}…` : text;

/** Render a small square of `colour`, a theme variable's name or a CSS colour function. */
export const renderSwatch = (colour) => applyColour(createElement("i", { class: "swatch" }), colour);

/** Render a × button with the accessible name `label` and the listener `onclick`. */
export const renderCloseButton = (label, onclick) =>
  createElement("button", { class: "close", "aria-label": label, title: "Close (Esc)", onclick }, "×");

/** Render a section heading from `title` and an optional right-aligned `annotation`. */
export const renderHeading = (title, annotation) =>
  createElement("h3", {}, createElement("span", {}, title), annotation && createElement("small", {}, annotation));

/** Render `text` as a paragraph in the muted colour. */
export const renderMutedText = (text) => createElement("p", { class: "muted" }, text);

/** Render an ordered list with a bar per row, from `rows` of {text, barFraction, valueText, countText?, href?, colour?, action?, listeners?}. */
export function renderRankedList(rows) {
  function renderRow({ text, barFraction, valueText, countText, href, colour, action, listeners }) {
    const bar = createElement("i");
    bar.style.width = `${Math.max(0, barFraction) * 100}%`;
    const content = createElement(href ? "a" : "div", { class: "row-content", href },
      colour && renderSwatch(colour),
      createElement("bdi", {}, text),
      createElement("span", { class: "meter" }, bar),
      createElement("small", {}, valueText, countText && createElement("span", { class: "count" }, ` ${countText}`)));
    return applyColour(createElement("li", listeners, content, action), colour);
  }
  return createElement("ol", { class: "ranked" }, rows.map(renderRow));
}

/** Render a list of chips from `links` of [text, href]. */
export const renderChips = (links) =>
  createElement("ul", { class: "chips" }, links.map(([text, href]) => createElement("li", {}, createElement("a", { href, dir: "auto" }, text))));

/** Render a row of tiles from `metrics` of [name, valueText]. */
export const renderMetrics = (metrics) =>
  createElement("dl", { class: "metrics" }, metrics.map(([name, valueText]) =>
    createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, valueText))));
