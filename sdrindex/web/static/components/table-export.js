// The Copy and Download CSV buttons of a table or chart.

import { createElement, formatCount, setChildren } from "./elements.js";

const FORMULA_PATTERN = /^(?:\s*[=+\-@]|[\t\r])/; // as in formatting.escape_spreadsheet_cell
const BYTE_ORDER_MARK = "\ufeff"; // without it, Excel does not read the file as UTF-8
const MAX_FILE_NAME_LENGTH = 80;
const STATUS_DURATION_MS = 8000;

const quoteText = (text) => `"${text.replaceAll('"', '""')}"`;

/** Format a number as it is, and any other `value` with `formatText`, after an apostrophe if it could run as a formula. */
function formatCell(value, formatText) {
  if (typeof value === "number" || value === null || value === undefined) return `${value ?? ""}`;
  const text = Array.isArray(value) ? value.join(", ") : `${value}`;
  return formatText(FORMULA_PATTERN.test(text) ? `'${text}` : text);
}

const formatCsvText = (text) => quoteText(text.replace(/\r\n?/g, "\n"));

/** Put `text` on one line, since not every spreadsheet honours pasted quotes, and protect a leading quote from being stripped. */
function formatClipboardText(text) {
  const line = text.replace(/[\t\n\v\f\r\x85\u2028\u2029]+/g, " ");
  return /^\s*"/.test(line) ? quoteText(line) : line;
}

/** Return one line for the header `columns` and one for those properties of each of `rows`. */
const formatLines = (columns, rows, separator, formatText) =>
  [columns, ...rows.map((row) => columns.map((column) => row[column]))]
    .map((values) => values.map((value) => formatCell(value, formatText)).join(separator));

/** Write the value of `textPromise` to the clipboard. Safari requires the write to start before that value is known. */
async function copyText(textPromise) {
  if (navigator.clipboard) {
    const blobPromise = textPromise.then((text) => new Blob([text], { type: "text/plain" }));
    return navigator.clipboard.write([new ClipboardItem({ "text/plain": blobPromise })]);
  }
  // A page served by plain HTTP from another machine has no Clipboard API.
  const text = await textPromise;
  document.oncopy = (event) => (event.preventDefault(), event.clipboardData.setData("text/plain", text));
  const isCopied = document.execCommand("copy");
  document.oncopy = null;
  if (!isCopied) throw new Error("the browser refused: use Download CSV");
}

function downloadCsv(name, lines) {
  const url = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, lines.join("\r\n"), "\r\n"], { type: "text/csv;charset=utf-8" }));
  const fileName = (name.match(/[\p{L}\p{M}\p{N}]+/gu) ?? []).join("-").slice(0, MAX_FILE_NAME_LENGTH).toLowerCase();
  createElement("a", { href: url, download: `${fileName}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Render `summary` beside buttons that export the `columns` of the rows that `loadRows()` returns, as the table `name`. */
export function renderExportBar({ name, columns, loadRows, summary }) {
  const status = createElement("span", { class: "export-status", role: "status" });
  let statusTimer;
  const createHandler = (verb, exportRows) => async () => {
    clearTimeout(statusTimer);
    setChildren(status, "Preparing…");
    const rowsPromise = Promise.try(loadRows);
    try {
      const [rows] = await Promise.all([rowsPromise, exportRows(rowsPromise)]);
      setChildren(status, `${verb} ${formatCount(rows.length, "row")}`);
    } catch (error) {
      setChildren(status, `Not ${verb.toLowerCase()}: ${error.message}`);
    }
    statusTimer = setTimeout(() => setChildren(status), STATUS_DURATION_MS);
  };
  const copyRows = (rowsPromise) => copyText(rowsPromise.then((rows) => formatLines(columns, rows, "\t", formatClipboardText).join("\n")));
  const downloadRows = async (rowsPromise) => downloadCsv(name, formatLines(columns, await rowsPromise, ",", formatCsvText));
  const renderButton = (label, onclick) => createElement("button", { type: "button", "aria-label": `${label}: ${name}`, onclick }, label);
  return createElement("div", { class: "export-bar" },
    createElement("span", { class: "total" }, summary),
    createElement("span", { class: "export-buttons" },
      renderButton("Copy", createHandler("Copied", copyRows)), renderButton("Download CSV", createHandler("Downloaded", downloadRows))),
    status);
}
