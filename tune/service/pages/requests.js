// What the pages' scripts share: asking the server, and saying what went wrong.
const LIMIT_MS = 600_000;
const $ = (id) => document.getElementById(id);
let orders = new AbortController();

export function show(id, text) {
  Object.assign($(id), { textContent: text, hidden: !text });
}

// Gives the answer's status and text, or a fault's `detail`. The status is 0 if no answer came in time.
export async function request(url, { signal, limit = LIMIT_MS, ...options }) {
  try {
    const answer = await fetch(url, { ...options, signal: AbortSignal.any([signal, AbortSignal.timeout(limit)]) });
    const { ok, status, headers } = answer, text = await answer.text();
    if (ok || status === 304) return { status, text, tag: headers.get("ETag") };
    if (status === 401) leave();
    if (headers.get("Content-Type")?.includes("json")) return { status, detail: text, ...JSON.parse(text) };
    const said = new DOMParser().parseFromString(text, "text/html").querySelector("main .caution");
    return { status, detail: said?.textContent ?? `The server answers ${status}.` };
  } catch {
    return { status: 0, detail: "The server cannot be reached." };
  }
}

export function leave() {
  document.body.hidden = true;
  location.reload();
}

// Shows the one banner that tells of a lost server, or clears it.
export function lost(why) {
  show("notice", why && `${why} This is what it showed last.`);
  document.body.classList.toggle("lost", Boolean(why));
  for (const state of why ? document.querySelectorAll("[data-live] .state:is(.starting, .running, .stopping)") : []) {
    state.className = "state unknown";
    state.textContent = "unknown";
  }
}

// An order may take minutes while a data set is decoded, so it is given up only once the page has lost the server.
export function abandonOrders() {
  orders.abort();
  orders = new AbortController();
}

// Gives the value of the answer that is pressed, or "".
export function ask(text, answers = {}) {
  const buttons = Object.entries(answers).map(([value, textContent]) =>
    Object.assign(document.createElement("button"), { value, textContent, className: "primary" }),
  );
  $("question").textContent = text;
  $("answers").replaceChildren(...buttons);
  $("dialog").returnValue = "";
  $("dialog").showModal();
  return new Promise((done) => ($("dialog").onclose = () => done($("dialog").returnValue)));
}

// Sends an order, and puts the server's questions to the user. Gives the {result}, a refusal's {detail, line}, or {}.
export async function post(path, query = {}, body) {
  const options = { method: "POST", body, headers: { "X-Seqml-Page": "1" }, signal: orders.signal };
  const { status, text, detail, line, question } = await request(`${path}?${new URLSearchParams(query)}`, options);
  if (!detail) return { result: JSON.parse(text || "{}") };
  if (question) {
    const answer = await ask(question.text, question.answers);
    return answer ? post(path, { ...query, [question.parameter]: answer }, body) : {};
  }
  if (status && status < 500) return { detail, line };
  if (status) await ask(detail);
  else lost(detail);
  return {};
}
