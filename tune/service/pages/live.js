// Keeps a page current, and makes its buttons work. The server draws and escapes all HTML; this puts it in place.
import { abandonOrders, ask, leave, lost, post, request } from "./requests.js";

const PAUSE_MS = 2000, PAUSE_AFTER_FAULT_MS = 8000, SILENCE_MS = 3500, PAGE_LIMIT_MS = 20_000;
const all = (selector) => [...document.querySelectorAll(selector)];
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Changes only what differs, so that focus, selections, scrolling and a button being pressed stay as they are.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data = fresh.data);
  for (const { name } of [...old.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, fresh);
}

function patchChildren(old, fresh) {
  const olds = [...old.childNodes], news = [...fresh.childNodes];
  news.forEach((child, i) => (olds[i] ? patch(olds[i], child) : old.append(child)));
  olds.slice(news.length).forEach((child) => child.remove());
}

// Gives a function that asks at once, in place of any request that is under way, and then again and again.
function poll({ url, limit, use, fail, silent = () => {} }) {
  let timer, latest, tag;
  return async function refresh() {
    clearTimeout(timer);
    latest?.abort();
    const { signal } = (latest = new AbortController());
    const watch = setTimeout(silent, SILENCE_MS);
    const answer = await request(url(), { signal, limit, headers: tag ? { "If-None-Match": tag } : {} });
    clearTimeout(watch);
    if (signal.aborted) return;
    tag = answer.tag;
    if (answer.detail) fail(answer);
    else if (answer.status !== 304 && use(parse(answer.text)) === false) return;
    const pause = answer.detail && answer.status ? PAUSE_AFTER_FAULT_MS : PAUSE_MS;
    const later = () => (timer = setTimeout(() => (document.hidden ? later() : refresh()), pause));
    later();
    return !answer.detail;
  };
}

// A part says how many trials had finished when it was made, and the status says how many have now.
function markAges() {
  const finished = document.getElementById("progress")?.dataset.finished;
  for (const part of all("[data-source]")) {
    const made = part.querySelector("[data-finished]")?.dataset.finished;
    let text = "";
    if (made && part.dataset.fault) text = `Old: this could not be renewed. ${part.dataset.fault}`;
    else if (+made < +finished) text = `Old: this has ${made} of the ${finished} finished trials.`;
    part.closest("[data-part]").querySelector(".age").textContent = text;
  }
}

const parts = all("[data-source]").map((part) =>
  poll({
    url: () => part.dataset.source + location.search,
    use(fresh) {
      patchChildren(part, fresh.body);
      delete part.dataset.fault;
      markAges();
    },
    fail({ detail }) {
      part.dataset.fault = detail;
      if (!part.querySelector("[data-finished]")) {
        const textContent = `The ${part.id} cannot be shown. ${detail}`;
        part.replaceChildren(Object.assign(document.createElement("p"), { className: "caution fault", textContent }));
      }
      markAges();
    },
  }),
);

const page = poll({
  url: () => location.pathname,
  limit: PAGE_LIMIT_MS,
  use(fresh) {
    for (const part of all("[data-live]")) patch(part, fresh.getElementById(part.id));
    lost("");
    markAges();
    return Boolean(document.querySelector("[data-live]"));
  },
  fail({ status, detail }) {
    if (!status) abandonOrders();
    lost(detail);
  },
  silent: () => lost("The server does not answer."),
});

parts.forEach((refresh) => refresh());
if (document.querySelector("[data-live]")) page();

async function act(button) {
  const { post: url, confirm: question } = button.dataset;
  if (question && !confirm(question)) return;
  button.disabled = true;
  const { result, detail } = await post(url);
  button.disabled = false;
  if (detail) ask(detail);
  if (!result || url !== "/logout") return [page, ...parts].forEach((refresh) => refresh());
  sessionStorage.clear();
  leave();
}

// Choices lie in the address, so a reload and a link keep them. The page's first part shows them.
function go(search) {
  history.replaceState(null, "", search);
  return parts[0]();
}

function choose(form) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of new FormData(form)) value ? query.set(name, value) : query.delete(name);
  query.delete("page");
  return go(`?${query}`);
}

async function copy(button) {
  const field = (await choose(button.form)) && document.getElementById(button.dataset.copy);
  if (!field) return;
  field.select();
  // navigator.clipboard is absent without TLS, as on a phone that reaches the server by its address.
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
}

addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches("a[data-choice]")) {
    event.preventDefault();
    go(target.search);
  }
  if (target.dataset.post) act(target);
  if (target.dataset.copy) copy(target);
  if (target.matches("th[aria-sort]")) target.querySelector("a")?.click();
});

const chooses = (form) => form?.matches("[data-choices]");
addEventListener("input", ({ target }) => target.type === "search" && choose(target.form));
addEventListener("change", ({ target }) => target.type !== "search" && chooses(target.form) && choose(target.form));
addEventListener("submit", (event) => {
  if (!chooses(event.target) || event.submitter?.hasAttribute("formaction")) return;
  event.preventDefault();
  choose(event.target);
});

// A page that Back brings out of the browser's memory may be from before signing out.
addEventListener("pageshow", ({ persisted }) => persisted && leave());
