// The editor: line numbers, the plan, and submitting. The draft is kept for the tab, so no error or reload loses it.
import { post, show } from "./requests.js";

const DRAFT = `draft ${location.search}`;
const $ = (id) => document.getElementById(id);
const [form, text, name, lines] = ["editor", "text", "name", "lines"].map($);
const query = () => (name.value.trim() ? { name: name.value.trim() } : {});
const state = () => JSON.stringify({ text: text.value, name: name.value });
const isEdited = () => text.value !== text.defaultValue || name.value !== "";
let planned, wrongLine;

function number() {
  const count = text.value.split("\n").length;
  while (lines.childElementCount > count) lines.lastChild.remove();
  for (let n = lines.childElementCount; n < count; n++) lines.appendChild(document.createElement("div")).textContent = n + 1;
  lines.querySelector(".wrong")?.classList.remove("wrong");
  lines.children[wrongLine - 1]?.classList.add("wrong");
  lines.scrollTop = text.scrollTop;
  $("discard").hidden = !isEdited();
}

function edited() {
  if (isEdited()) sessionStorage.setItem(DRAFT, state());
  else sessionStorage.removeItem(DRAFT);
  $("changed").hidden = planned === state();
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
  if (!detail) return;
  show("fault", detail);
  $("plan").hidden = true;
  wrongLine = line;
  number();
  if (line) goToLine();
  $("fault").scrollIntoView({ block: "nearest" });
}

async function check(sent) {
  const { result, ...refusal } = await post("/api/plans", query(), text.value);
  if (!result) return refuse(refusal);
  $("notes").replaceChildren(...result.notes.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
  $("cells").textContent = result.cells.join("\n");
  show("taken", result.replaces ? `Another sweep is named ${result.name}. Submit asks before it replaces that.` : "");
  show("stale", result.question && `${result.question}\nSubmit asks which.`);
  $("plan").hidden = false;
  $("changed").hidden = (planned = sent) === state();
  $("notes").scrollIntoView({ block: "nearest" });
}

async function submit(sent) {
  const { result, ...refusal } = await post("/api/sweeps", { ...query(), replace: false }, text.value);
  if (!result) return refuse(refusal);
  if (sent === state()) sessionStorage.removeItem(DRAFT);
  location.assign(`/sweeps/${encodeURIComponent(result.name)}`);
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const buttons = form.querySelectorAll("button");
  buttons.forEach((button) => (button.disabled = true));
  show("fault", "");
  show("hint", "Checking. The first sweep to use a data set waits until that is decoded.");
  await (event.submitter?.id === "send" ? submit : check)(state());
  show("hint", "");
  buttons.forEach((button) => (button.disabled = false));
});

form.addEventListener("input", ({ target }) => target.id !== "start" && edited());
text.addEventListener("scroll", () => (lines.scrollTop = text.scrollTop));
text.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => key === "Enter" && (ctrlKey || metaKey) && $("check").click());
$("start").addEventListener("change", ({ target }) => location.assign(`/new${target.value}`));
$("discard").addEventListener("click", () => {
  if (!confirm("Discard your changes to this file?")) return;
  sessionStorage.removeItem(DRAFT);
  location.reload();
});

const draft = JSON.parse(sessionStorage.getItem(DRAFT));
if (draft) [text.value, name.value] = [draft.text, draft.name];
$("restored").hidden = !isEdited();
number();
