"use strict";
const byId = (id) => document.getElementById(id);
const { rows, texts, files, folders, shares, kinds, causes, skips, command } =
  JSON.parse(byId("data").textContent);
const [FILE, NAME, KIND, ON_CUDA, SECONDS, MESSAGE, DETAILS, CAUSE, SKIP] = Array(9).keys();
// Only one page of rows is ever in the document, whatever the size of the run.
const PAGE_SIZE = 100;
const GROUPS_SHOWN = 500;

const idOf = (row) => files[row[FILE]] + row[NAME];
const figure = (number) => number.toLocaleString("en");
const state = { hidden: new Set(), folder: null, group: null, page: 0, shown: [] };
let searched = null; // in lower case, and made for the first search

// Text goes in as text nodes, so nothing from a test can become markup.
function element(tag, properties, ...children) {
  const { kind, ...rest } = properties;
  const node = Object.assign(document.createElement(tag), rest);
  if (kind) node.dataset.kind = kind;
  node.append(...children);
  return node;
}

const span = (className, text, kind) => element("span", { className, kind }, text);
const named = (text, ...remark) =>
  element("span", { className: "name" }, text, element("small", {}, ...remark));
const withCode = (text) =>
  text.split("`").map((piece, index) => (index % 2 ? element("code", {}, piece) : piece));
const quoted = (text) =>
  /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;

function testEntry(row) {
  const [kind, label] = kinds[row[KIND]];
  const wasCollected = kind !== "not_collected";
  const summary = element("summary", {}, span("kind", label, kind), span("name", idOf(row)),
    span("number", wasCollected ? `${row[SECONDS].toFixed(2)} s` : ""));
  const again = `${command} ${quoted(wasCollected ? idOf(row) : files[row[FILE]])}`;
  const blocks = [texts[row[MESSAGE]], texts[row[DETAILS]], again].filter(Boolean);
  return element("details", {}, summary, ...blocks.map((text) => element("pre", {}, text)));
}

function showPage(page) {
  const pages = Math.max(1, Math.ceil(state.shown.length / PAGE_SIZE));
  state.page = page;
  byId("tests").replaceChildren(
    ...state.shown.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE).map(testEntry));
  byId("page").textContent = `page ${figure(page + 1)} of ${figure(pages)}`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page + 1 === pages;
}

function matcher(words) {
  if (words.length === 0) return () => true;
  if (!searched) {
    searched = { ids: rows.map((row) => idOf(row).toLowerCase()), texts: [] };
    for (const row of rows) searched.texts[row[MESSAGE]] ??= texts[row[MESSAGE]].toLowerCase();
  }
  const inText = words.map((word) => searched.texts.map((text) => text.includes(word)));
  return (row, index) =>
    words.every((word, w) => inText[w][row[MESSAGE]] || searched.ids[index].includes(word));
}

function filter() {
  const matches = matcher(byId("search").value.toLowerCase().split(/\s+/).filter(Boolean));
  const onlyCuda = byId("only-cuda").checked;
  const chosen = [state.folder, state.group].filter(Boolean);
  state.shown = rows.filter((row, index) =>
    !state.hidden.has(row[KIND]) && (row[ON_CUDA] || !onlyCuda) &&
    chosen.every(({ holds }) => holds(row)) && matches(row, index));
  const count = `${figure(state.shown.length)} of ${figure(rows.length)} tests`;
  byId("status").textContent = [count, ...chosen.map(({ label }) => label)].join(" · ");
  byId("clear").hidden = state.shown.length === rows.length;
  showPage(0);
}

function choose(key, chosen) {
  if (state[key]) state[key].button.ariaPressed = "false";
  state[key] = chosen;
  if (chosen) chosen.button.ariaPressed = "true";
}

// A button that narrows the list to one folder or group, and widens it when pressed again.
function choice(key, label, holds, ...children) {
  const button = element("button", { ariaPressed: "false", tabIndex: -1 }, ...children);
  button.onclick = () => {
    choose(key, state[key]?.button === button ? null : { button, label, holds });
    filter();
  };
  return button;
}

// A pane is one stop for the Tab key, however long it is. The arrow keys move inside it.
function fillPane(id, items, makeButton) {
  const buttons = items.slice(0, GROUPS_SHOWN).map(makeButton);
  const pane = byId(id);
  pane.append(...buttons);
  if (buttons.length === 0) return pane.append("None.");
  if (items.length > GROUPS_SHOWN) {
    pane.append(element("p", {}, `Search finds ${figure(items.length - GROUPS_SHOWN)} more.`));
  }
  buttons[0].tabIndex = 0;
  pane.addEventListener("focusin", ({ target }) => {
    if (buttons.includes(target)) for (const each of buttons) each.tabIndex = each === target ? 0 : -1;
  });
  pane.onkeydown = (event) => {
    const at = buttons.indexOf(event.target);
    const next = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: buttons.length - 1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    buttons[next]?.focus();
  };
}

const zeros = (items) => items.map(() => 0);
const [byKind, byCause, bySkip] = [kinds, causes, skips].map(zeros);
const byFolder = new Map(folders.map((folder) => [folder, zeros(kinds)]));
for (const row of rows) {
  byKind[row[KIND]]++;
  byFolder.get(folders[row[FILE]])[row[KIND]]++;
  if (row[CAUSE] >= 0) byCause[row[CAUSE]]++;
  if (row[SKIP] >= 0) bySkip[row[SKIP]]++;
}

fillPane("chart", [...byFolder.keys()].sort(), (folder) => {
  const counts = byFolder.get(folder);
  const present = kinds.map((kind, index) => [...kind, counts[index]]).filter(([, , n]) => n);
  const title = present.map(([, label, count]) => `${figure(count)} ${label}`).join(", ");
  const pieces = present.map(([kind, , count]) => element("span", { kind, style: `flex: ${count}` }));
  const bar = element("span", { className: "bar", title, role: "img", ariaLabel: title }, ...pieces);
  const [passed, tests, share] = Object.hasOwn(shares, folder) ? shares[folder] : [0, 0, ""];
  const remark =
    tests ? `${figure(passed)} of ${figure(tests)} CUDA tests pass (${share})` : "no CUDA test";
  return choice("folder", folder, (row) => folders[row[FILE]] === folder,
    named(folder, remark), bar, span("number", figure(counts.reduce((a, b) => a + b))));
});

fillPane("causes", causes, (summary, index) =>
  choice("group", summary, (row) => row[CAUSE] === index,
    span("number", figure(byCause[index])), named(summary)));

fillPane("skips", skips, ([kind, reason, lift, onCuda], index) => {
  const label = kinds.find(([name]) => name === kind)[1];
  const among = onCuda ? `${figure(onCuda)} of the CUDA tests` : "no CUDA test";
  return choice("group", reason, (row) => row[SKIP] === index, span("number", figure(bySkip[index])),
    element("span", { className: "kind name", kind }, ...withCode(reason),
      element("small", {}, `${label}, ${among}. `, ...withCode(lift))));
});

kinds.forEach(([kind, label], index) => {
  if (!byKind[index]) return;
  const box = element("input", { type: "checkbox", checked: true, value: kind });
  box.onchange = () => {
    state.hidden[box.checked ? "delete" : "add"](index);
    filter();
  };
  const text = `${label} (${figure(byKind[index])})`;
  byId("filters").append(element("label", {}, box, span("kind", text, kind)));
});

// The focus goes to the top of the list, as the pressed button may now be gone or disabled.
const thenToTheList = (action) => () => {
  action();
  byId("status").focus();
};

byId("search").oninput = byId("only-cuda").onchange = filter;
byId("previous").onclick = thenToTheList(() => showPage(state.page - 1));
byId("next").onclick = thenToTheList(() => showPage(state.page + 1));
byId("clear").onclick = thenToTheList(() => {
  for (const key of ["folder", "group"]) choose(key, null);
  for (const box of byId("filters").querySelectorAll("input")) box.checked = true;
  state.hidden.clear();
  byId("search").value = "";
  byId("only-cuda").checked = false;
  filter();
});
filter();
