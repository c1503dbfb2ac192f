// The editor: line numbers, the plan, and submitting. The draft is kept for the tab, so no error or reload loses it.
import { post, show } from "./requests.js";

const DRAFT = `draft ${location.search}`;
const $ = (id) => document.getElementById(id);
const [form, text, name, lines] = ["editor", "text", "name", "lines"].map($);
const request = () => {
  const query = Object.entries({ name: name.value.trim(), stale: form.elements.stale.value }).filter(([, value]) => value);
  return { query: `${new URLSearchParams(query)}`, body: text.value };
};
let planned, wrongLine;

function number() {
  const count = text.value.split("\n").length;
  while (lines.childElementCount > count) lines.lastChild.remove();
  for (let n = lines.childElementCount; n < count; n++) lines.appendChild(document.createElement("div")).textContent = n + 1;
  lines.querySelector(".wrong")?.classList.remove("wrong");
  lines.children[wrongLine - 1]?.classList.add("wrong");
  lines.scrollTop = text.scrollTop;
  $("discard").hidden = text.value === text.defaultValue || !text.defaultValue;
}

function edited() {
  sessionStorage.setItem(DRAFT, JSON.stringify({ text: text.value, name: name.value }));
  $("changed").hidden = planned === JSON.stringify(request());
  wrongLine = null;
  number();
}

function goToLine() {
  const before = text.value.split("\n").slice(0, wrongLine), end = before.join("\n").length;
  text.setSelectionRange(end - before.at(-1).length, end);
  text.scrollTop = (wrongLine - 4) * lines.firstChild.offsetHeight;
  text.focus({ preventScroll: true });
}

function refuse({ detail, line }) {
  show("fault", detail);
  $("plan").hidden = true;
  planned = null;
  wrongLine = line;
  number();
  if (line) goToLine();
  $("fault").scrollIntoView({ block: "nearest" });
}

// Whether the sweep can be submitted as it is.
async function check(sent) {
  const { result, fault } = await post(`/api/plans?${sent.query}`, sent.body);
  if (fault) return refuse(fault);
  $("notes").replaceChildren(...result.notes.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
  $("cells").textContent = result.cells.join("\n");
  show("taken", result.exists ? `There is a sweep named ${result.name} already. Submitting continues or replaces it, and keeps its trials in the store.` : "");
  $("plan").hidden = false;
  $("changed").hidden = JSON.stringify(sent) === JSON.stringify(request());
  planned = result.question ? null : JSON.stringify(sent);
  if (result.question) [$("question").textContent, $("stale").hidden] = [result.question, false];
  $(result.question ? "stale" : "notes").scrollIntoView({ block: "nearest" });
  return !result.question;
}

async function submit(sent) {
  if (planned !== JSON.stringify(sent) && !(await check(sent))) return;
  const { result, fault } = await post(`/api/sweeps?${sent.query}`, sent.body);
  if (fault) return refuse(fault);
  if (text.value === sent.body) sessionStorage.removeItem(DRAFT);
  location.assign(`/sweeps/${encodeURIComponent(result.name)}`);
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const buttons = form.querySelectorAll("button");
  buttons.forEach((button) => (button.disabled = true));
  show("fault", "");
  show("hint", "Checking. The first sweep to use a data set waits until that is decoded.");
  await (event.submitter?.id === "send" ? submit : check)(request());
  show("hint", "");
  buttons.forEach((button) => (button.disabled = false));
});

form.addEventListener("input", ({ target }) => target.id !== "start" && edited());
text.addEventListener("scroll", () => (lines.scrollTop = text.scrollTop));
text.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey) && $("check").click());
$("start").addEventListener("change", ({ target }) => location.assign(`/new${target.value}`));
$("discard").addEventListener("click", () => {
  if (!confirm("Discard your changes to this file?")) return;
  text.value = text.defaultValue;
  edited();
});

const draft = JSON.parse(sessionStorage.getItem(DRAFT));
if (draft) [text.value, name.value] = [draft.text, draft.name];
number();
