// Keeps a page current, and makes its buttons work. The server draws and escapes all HTML; this puts it in place.
import { post, reason, show, UNREACHABLE } from "./requests.js";
import { arrange } from "./tables.js";

const PAUSE_MS = 2000, PAUSE_AFTER_FAULT_MS = 8000, SILENCE_MS = 3500;
const PAGE_LIMIT_MS = 30_000, PART_LIMIT_MS = 600_000;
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

// Asks again and again. Gives a function that asks at once, in place of any request that is under way.
function poll({ url, limit, use, fail, silent = () => {} }) {
  let timer, request, tag;
  async function ask() {
    clearTimeout(timer);
    request?.abort();
    const mine = (request = new AbortController());
    const watches = [setTimeout(silent, SILENCE_MS), setTimeout(() => mine.abort(), limit)];
    let pause = PAUSE_MS;
    try {
      const answer = await fetch(url(), { signal: mine.signal, headers: tag ? { "If-None-Match": tag } : {} });
      if (answer.status === 401) return leave();
      if (answer.ok) {
        if (use(await answer.text()) === false) return;
        tag = answer.headers.get("ETag");
      } else if (answer.status !== 304) {
        [tag, pause] = [null, PAUSE_AFTER_FAULT_MS];
        fail(await reason(answer));
      }
    } catch {
      if (mine !== request) return;
      tag = null;
      fail(UNREACHABLE);
    } finally {
      watches.forEach(clearTimeout);
    }
    const later = () => (timer = setTimeout(() => (document.hidden ? later() : ask()), pause));
    if (mine === request) later();
  }
  ask();
  return ask;
}

function leave() {
  document.body.replaceChildren();
  location.reload();
}

function lost(why) {
  show("notice", why && `${why} This is what it showed last.`);
  document.body.classList.toggle("lost", Boolean(why));
  for (const state of why ? all("[data-live] .state:is(.starting, .running, .stopping)") : []) {
    state.className = "state unknown";
    state.textContent = "unknown";
  }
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

const polls = all("[data-source]").map((part) =>
  poll({
    url: () => part.dataset.source + location.search,
    limit: PART_LIMIT_MS,
    use(html) {
      const fresh = parse(html).body;
      arrange(fresh);
      patchChildren(part, fresh);
      delete part.dataset.fault;
      markAges();
    },
    fail(why) {
      part.dataset.fault = why;
      if (!part.querySelector("[data-finished]")) {
        const textContent = `The ${part.id} cannot be shown. ${why}`;
        part.replaceChildren(Object.assign(document.createElement("p"), { className: "caution fault", textContent }));
      }
      markAges();
    },
  }),
);

if (document.querySelector("[data-live]")) {
  const use = (html) => {
    const page = parse(html);
    for (const part of all("[data-live]")) patch(part, page.getElementById(part.id));
    lost("");
    markAges();
    return Boolean(document.querySelector("[data-live]"));
  };
  const silent = () => lost("The server does not answer.");
  polls.push(poll({ url: () => location.pathname, limit: PAGE_LIMIT_MS, use, fail: lost, silent }));
}

async function act(button) {
  const { post: url, confirm: question } = button.dataset;
  if (question && !confirm(question)) return;
  button.disabled = true;
  show("refusal", "");
  const { fault } = await post(url);
  button.disabled = false;
  if (fault) return show("refusal", fault.detail);
  if (url !== "/logout") return polls.forEach((ask) => ask());
  sessionStorage.clear();
  leave();
}

function copy(button) {
  const field = document.getElementById(button.dataset.copy);
  field.select();
  // navigator.clipboard is absent without TLS, as on a phone that reaches the server by its address.
  button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
}

addEventListener("click", ({ target }) => {
  if (target.dataset.post) act(target);
  if (target.dataset.copy) copy(target);
  if (target.matches("th[aria-sort]")) target.querySelector("a")?.click();
});

addEventListener("change", ({ target }) => target.form?.matches("[data-submits]") && target.form.submit());

// A list's filter lies in the address, so a reload and a link keep it.
document.getElementById("search")?.addEventListener("input", ({ target }) => {
  const query = new URLSearchParams(location.search);
  query.set("q", target.value);
  query.delete("page");
  history.replaceState(null, "", `?${query}`);
  polls[0]();
});

// A page that Back brings out of the browser's memory may be from before signing out.
addEventListener("pageshow", ({ persisted }) => persisted && leave());
