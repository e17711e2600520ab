// Keeps the keyboard focus when the element that has it is replaced by a new rendering.

import { $ } from "./components/elements.js";

const CONTAINER_SELECTOR = "#results, #overview, #detail, #pane, #filter, #article-metadata";

const isVisible = (element) => element?.checkVisibility();

/**
 * Record the focused element, and return a function that moves the focus if it has since been lost: for a keyboard
 * user to the element now at its position, else to its container, else to the results.
 */
export function captureFocus() {
  const element = document.activeElement;
  if (element === document.body) return () => {};
  const container = element.closest(CONTAINER_SELECTOR);
  const usesKeyboard = element.matches(":focus-visible");
  const childIndices = [];
  for (let node = element; container && node !== container; node = node.parentElement) {
    childIndices.unshift([...node.parentElement.children].indexOf(node));
  }
  return () => {
    if (document.activeElement !== document.body && isVisible(document.activeElement)) return;
    if (isVisible(element)) return; // the user has moved the focus away
    const successor = childIndices.reduce((node, index) => node?.children[index], container);
    if (usesKeyboard && successor?.tagName === element.tagName && isVisible(successor)) successor.focus();
    else (isVisible(container) ? container : $("#results")).focus({ preventScroll: true });
  };
}
