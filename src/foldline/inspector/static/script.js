// Progressive enhancement: every page works without this script.
"use strict";

const SCROLL_POSITION_KEY = "scrollPosition";
const SEARCH_RESULT_COUNT = 25;
const NEW_ROW_INDEX_PLACEHOLDER = "NEXT";

function selectAll(selector, root = document) {
  return [...root.querySelectorAll(selector)];
}

function removeSecretsFromUrl() {
  const url = new URL(location);
  if (!url.searchParams.has("token") && !url.searchParams.has("q")) return;
  url.searchParams.delete("token");
  url.searchParams.delete("q");
  history.replaceState(null, "", url);
}

function localizeTimestamps() {
  const format = new Intl.DateTimeFormat(document.documentElement.lang, { dateStyle: "medium", timeStyle: "short" });
  for (const time of selectAll("time")) time.textContent = format.format(new Date(time.dateTime));
}

// handleClick saves the position before a link to another turn or to the revealed values is followed.
function restoreScrollPosition() {
  const position = sessionStorage.getItem(SCROLL_POSITION_KEY);
  sessionStorage.removeItem(SCROLL_POSITION_KEY);
  if (position) scrollTo(0, Number(position));
}

// The browser has scrolled to the row, but the hit may be far down in it.
function scrollToSearchHit() {
  document.querySelector("#search-result :is(.match, .hit)")?.scrollIntoView({ block: "center" });
}

// Returns the element that matches `selector` in the page at `url`, or nothing if the request fails.
async function fetchElement(url, selector) {
  const response = await fetch(url).catch(() => null);
  const page = response?.ok ? new DOMParser().parseFromString(await response.text(), "text/html") : null;
  return page?.querySelector(selector);
}

// The server searches for a limited time on each page. This adds the next pages until there are enough results.
async function continueSearch() {
  const list = document.querySelector("#conversations");
  const link = list?.querySelector("[data-progress]");
  if (!link || selectAll(".lines > li", list).length >= SEARCH_RESULT_COUNT) return;
  const label = link.textContent;
  link.textContent = link.dataset.progress;
  const nextList = await fetchElement(link.href, "#conversations");
  link.textContent = label;
  if (!nextList) return;
  const results = list.querySelector(".lines");
  if (results) {
    results.append(...selectAll(".lines > li", nextList));
    link.parentElement.replaceWith(...selectAll(".pages", nextList));
  } else {
    list.replaceWith(nextList);
  }
  localizeTimestamps();
  continueSearch();
}

// The target of `link` is an item page, whose only row is the full version of the row that contains `link`.
async function replaceRow(link) {
  const row = link.closest(".row");
  const newRow = await fetchElement(link.href, ".row");
  if (!newRow) {
    location.assign(link.href);
    return;
  }
  row.replaceWith(newRow);
  newRow.focus();
}

// Returns the new row's index.
function addRule(button) {
  const template = button.parentElement.querySelector("template");
  const rule = template.content.firstElementChild.cloneNode(true);
  const rowIndex = template.dataset.next++;
  for (const { attributes } of selectAll("*", rule)) {
    for (const attribute of attributes) {
      attribute.value = attribute.value.replaceAll(NEW_ROW_INDEX_PLACEHOLDER, rowIndex);
    }
  }
  template.before(rule);
  rule.querySelector("input").focus();
  return rowIndex;
}

// A click on a hidden value acts as a click on its row's reveal link.
function findRowLink(target) {
  const rowOfHiddenValue = target.closest(".hidden")?.closest(".row");
  return target.closest("[data-swap]") ?? rowOfHiddenValue?.querySelector("[data-row-key=v]");
}

function handleClick(event) {
  const { target } = event;
  for (const menu of selectAll(".menu[open]")) menu.open = menu.contains(target);
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const rowLink = findRowLink(target);
  if (rowLink) {
    event.preventDefault();
    replaceRow(rowLink);
  } else if (target.closest("[data-add]")) {
    addRule(target);
  } else if (target.closest(".controls a, .plot a")) {
    sessionStorage.setItem(SCROLL_POSITION_KEY, scrollY);
  }
}

function showChartValues({ target }) {
  document.querySelector(".chart output").textContent = target.matches("rect") ? target.textContent : "";
}

// Focuses the row or conversation at `offset` from the focused one, or else the first one in the viewport.
function moveFocus(offset) {
  const elements = selectAll("[data-stop]").filter((element) => !element.closest("details:not([open])"));
  const focusedIndex = elements.indexOf(document.activeElement.closest("[data-stop]"));
  const nextElement =
    focusedIndex < 0
      ? elements.find((element) => element.getBoundingClientRect().top > 0)
      : elements[focusedIndex + offset];
  nextElement?.focus({ preventScroll: true });
  nextElement?.scrollIntoView({ block: "nearest" });
}

function findShortcutControl(key, target) {
  const escapedKey = CSS.escape(key);
  const rowControl = target.closest(".row")?.querySelector(`[data-row-key="${escapedKey}"]`);
  return rowControl ?? document.querySelector(`[data-key="${escapedKey}"]`);
}

function handleKeyDown(event) {
  const { key, target } = event;
  if (key === "Escape") {
    for (const menu of selectAll(".menu[open]")) menu.open = false;
  }
  const isEditing = target.matches("input, textarea, select") || document.querySelector(".settings");
  if (isEditing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (key === "j" || key === "k") {
    moveFocus(key === "j" ? 1 : -1);
    return;
  }
  const control = findShortcutControl(key, target);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input")) {
    control.focus();
    control.select();
  } else {
    control.click();
  }
}

removeSecretsFromUrl();
localizeTimestamps();
restoreScrollPosition();
continueSearch();
for (const button of selectAll("[data-add]")) button.hidden = false;
addEventListener("load", scrollToSearchHit);
document.addEventListener("click", handleClick);
document.addEventListener("keydown", handleKeyDown);
document.querySelector(".plot")?.addEventListener("pointerover", showChartValues);
