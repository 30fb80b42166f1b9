// Keeps the settings form's unsaved edits in the browser, across a language switch, a reload or a restart.
"use strict";

const settingsForm = document.querySelector("form.settings");
const baseline = JSON.parse(settingsForm.elements.baseline.value);
const draftKey = `settingsDraft:${settingsForm.dataset.file}`;
const ROW_INPUT_NAME = /^(?<table>.+)\.(?<index>\d+)\.(?<column>\w+)$/;

function getInputValue(input) {
  if (input.type === "checkbox") return input.checked ? "on" : "";
  return input.value;
}

function saveDraft() {
  const edits = selectAll("[name]:not([type=hidden])", settingsForm)
    .map((input) => [input.name, getInputValue(input)])
    .filter(([name, value]) => value !== (baseline[name] ?? ""));
  if (edits.length) localStorage.setItem(draftKey, JSON.stringify({ baseline, edits }));
  else localStorage.removeItem(draftKey);
}

function findInput(name) {
  return settingsForm.querySelector(`[name="${CSS.escape(name)}"]:not([type=hidden])`);
}

// Returns the current index of a draft's row, since the file may have changed. A new row is added at the end.
function findRowIndex(draft, table, index) {
  const getRow = (values, rowIndex) =>
    Object.keys(values)
      .filter((name) => name.startsWith(`${table}.${rowIndex}.`))
      .sort()
      .map((name) => values[name])
      .join("\n");
  const draftRow = getRow(draft.baseline, index);
  if (!draftRow) return addRule(settingsForm.querySelector(`[data-add="${table}"]`));
  const indices = Object.keys(baseline).map((name) => ROW_INPUT_NAME.exec(name)?.groups.index);
  return indices.find((rowIndex) => getRow(baseline, rowIndex) === draftRow);
}

function restoreDraft() {
  const draft = JSON.parse(localStorage.getItem(draftKey));
  if (!draft) return;
  const rowIndices = new Map();
  for (const [draftName, value] of draft.edits) {
    const { table, index, column } = ROW_INPUT_NAME.exec(draftName)?.groups ?? {};
    const rowName = `${table}.${index}`;
    if (table && !rowIndices.has(rowName)) rowIndices.set(rowName, findRowIndex(draft, table, index));
    const input = findInput(table ? `${table}.${rowIndices.get(rowName)}.${column}` : draftName);
    if (input?.type === "checkbox") input.checked = Boolean(value);
    else if (input) input.value = value;
  }
  document.querySelector("#draft").hidden = false;
}

function discardDraft() {
  localStorage.removeItem(draftKey);
  location.assign(settingsForm.action);
}

if (settingsForm.dataset.state === "saved") {
  localStorage.removeItem(draftKey);
  history.replaceState(null, "", settingsForm.action);
} else if (settingsForm.dataset.state === "posted") {
  saveDraft();
} else {
  restoreDraft();
}
settingsForm.addEventListener("input", saveDraft);
document.querySelector("#draft button").addEventListener("click", discardDraft);
