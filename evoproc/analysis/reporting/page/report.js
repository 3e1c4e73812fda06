// The table of questions and its traces. Text enters the page only as text nodes.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const queryElement = (selector) => document.querySelector(selector);
const PAGE_SIZE = 50;
let limit = PAGE_SIZE;

function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}
const formatOutcome = (outcome) => outcome.replaceAll("_", " ");
const getOutcomeClass = (rollout) => (rollout.outcome === "correct" ? "correct" : "failed");
const createBlock = (title, text) => createElement("div", "", createElement("span", "muted", title), createElement("pre", "", text));
const createDetails = (title, blocks) => createElement("details", "", createElement("summary", "", title), ...blocks);
const createValueBlocks = (kind, values) => Object.entries(values).map(([name, text]) => createBlock(`${kind} ${name}`, data.texts[text]));

function matchesFilters(question) {
  const [right, wrong, outcome] = ["#right", "#wrong", "#outcome"].map((id) => queryElement(id).value);
  const rollouts = Object.values(question.rollouts);
  if (right && question.rollouts[right]?.outcome !== "correct") return false;
  if (wrong && (question.rollouts[wrong]?.outcome ?? "correct") === "correct") return false;
  if (outcome && !(wrong ? [question.rollouts[wrong]] : rollouts).some((rollout) => rollout.outcome === outcome)) return false;
  const texts = [question.id, data.texts[question.text], question.gold];
  question.searchable ??= normalizeText([...texts, ...rollouts.map((rollout) => rollout.prediction)].join(" "));
  return normalizeText(queryElement("#search").value).split(/\s+/).every((word) => question.searchable.includes(word));
}

// Removes case and accents, and replaces typographic quotes and dashes by ASCII.
function normalizeText(text) {
  const unaccented = text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  return unaccented.replace(/[‘’ʼ]/g, "'").replace(/[“”]/g, '"').replace(/[–—−]/g, "-");
}

function createAnswerCell(rollout) {
  if (!rollout) return createElement("td", "");
  const mark = { 0: "✗", 1: "✓" }[rollout.score] ?? rollout.score.toFixed(2);
  return createElement("td", getOutcomeClass(rollout), `${mark} ${rollout.prediction || formatOutcome(rollout.outcome)}`);
}

function createQuestionRow(question) {
  const cells = [question.id, data.texts[question.text], question.gold].map((text) => createElement("td", "", text));
  const row = createElement("tr", "", ...cells, ...data.procedures.map((_, column) => createAnswerCell(question.rollouts[column])));
  row.tabIndex = 0;
  row.onclick = () => openTraces(question);
  row.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault(); // or the same key press would close the dialog
    openTraces(question);
  };
  return row;
}

function drawTable() {
  const matches = data.questions.filter(matchesFilters);
  queryElement("#questions tbody").replaceChildren(...matches.slice(0, limit).map(createQuestionRow));
  queryElement("#count").textContent = `${matches.length} of ${data.questions.length} questions. Select one to see its traces.`;
  queryElement("#more").hidden = matches.length <= limit;
}

function createStepView(step) {
  if (step.skipped) return createElement("h4", "muted", `${step.label}: skipped`);
  const view = createElement("div", "", createElement("h4", "", step.label), createDetails("Inputs", createValueBlocks("input", step.inputs)));
  for (const [messages, reply] of (step.calls ?? []).map((key) => data.calls[key])) {
    view.append(createDetails("Exact prompt", messages.map(([role, text]) => createBlock(role, data.texts[text]))));
    view.append(createBlock("reply", data.texts[reply]));
  }
  view.append(...createValueBlocks("output", step.outputs));
  if (step.error) view.append(createElement("pre", "failed", step.error));
  return view;
}

function createTracePane(question, first) {
  const columns = Object.keys(question.rollouts);
  const selector = createElement("select", "", ...columns.map((column) => new Option(data.procedures[column], column)));
  const body = createElement("div", "");
  selector.ariaLabel = "Procedure";
  selector.value = first;
  selector.onchange = () => {
    const rollout = question.rollouts[selector.value];
    const verdict = [formatOutcome(rollout.outcome), rollout.prediction].filter(Boolean).join(": ");
    const feedback = "feedback" in rollout ? [createBlock("feedback", data.texts[rollout.feedback])] : [];
    body.replaceChildren(createElement("p", `outcome ${getOutcomeClass(rollout)}`, verdict), ...feedback, ...rollout.steps.map(createStepView));
  };
  selector.onchange();
  return createElement("div", "", selector, body);
}

// Returns up to two columns: those that the filters matched, or else two with different outcomes.
function selectTraceColumns(question) {
  const [right, wrong, outcome] = ["#right", "#wrong", "#outcome"].map((id) => queryElement(id).value);
  const columns = Object.keys(question.rollouts);
  const getOutcome = (column) => question.rollouts[column].outcome;
  const withOutcome = wrong ? "" : columns.find((column) => getOutcome(column) === outcome);
  const matched = (outcome ? [withOutcome, wrong, right] : [right, wrong]).filter(Boolean);
  const first = matched[0] ?? columns[0];
  const others = outcome
    ? columns.filter((column) => getOutcome(column) === outcome)
    : [...columns.filter((column) => getOutcome(column) !== getOutcome(first)), ...columns];
  return [...new Set([first, ...matched, ...others])].slice(0, 2);
}

const dialog = queryElement("#trace");
function openTraces(question) {
  const gold = question.gold ? ` · gold answer ${question.gold}` : "";
  const panes = selectTraceColumns(question).map((column) => createTracePane(question, column));
  queryElement("#trace h3").textContent = `Question ${question.id}${gold}`;
  queryElement("#trace .question").textContent = data.texts[question.text];
  queryElement("#trace .columns").replaceChildren(...panes);
  dialog.showModal();
  dialog.scrollTop = 0;
  // An open trace has a history entry, so that Back closes it.
  if (!history.state?.isTraceOpen) history.pushState({ isTraceOpen: true }, "");
}
dialog.onclose = () => {
  if (!dialog.open && history.state?.isTraceOpen) history.back();
};
window.onpopstate = () => dialog.close();

queryElement("#questions thead").append(createElement("tr", "", ...["id", "question", "gold", ...data.procedures].map((t) => createElement("th", "", t))));
for (const id of ["#right", "#wrong"]) queryElement(id).append(...data.procedures.map((name, column) => new Option(name, column)));
const outcomes = new Set(data.questions.flatMap((question) => Object.values(question.rollouts).map((rollout) => rollout.outcome)));
queryElement("#outcome").append(...[...outcomes].sort().map((outcome) => new Option(formatOutcome(outcome), outcome)));

// The filters are in the URL's fragment, so that Back, a reload and a shared link restore them.
const FILTERS = ["search", "right", "wrong", "outcome"];
function restoreFilters() {
  const saved = new URLSearchParams(location.hash.slice(1));
  for (const id of FILTERS) queryElement(`#${id}`).value = saved.get(id) ?? "";
  drawTable();
}
queryElement(".filters").onsubmit = (event) => event.preventDefault();
queryElement(".filters").oninput = () => {
  const chosen = FILTERS.map((id) => [id, queryElement(`#${id}`).value]).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
  limit = PAGE_SIZE;
  drawTable();
};
queryElement("#more").onclick = () => {
  limit += 4 * PAGE_SIZE;
  drawTable();
};
enableSorting(queryElement("#questions"), (column, sign) => {
  const cell = (question) =>
    [question.id, data.texts[question.text], question.gold][column] ??
    String(question.rollouts[column - 3]?.score ?? -1);
  data.questions.sort((a, b) => sign * compareCells(cell(a), cell(b)));
  drawTable();
});
window.onpageshow = window.onhashchange = restoreFilters;
restoreFilters();
