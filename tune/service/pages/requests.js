// What the pages' scripts share: asking the server, and saying what went wrong.
export const UNREACHABLE = "The server cannot be reached.";

export function show(id, text) {
  Object.assign(document.getElementById(id), { textContent: text, hidden: !text });
}

export async function reason(answer) {
  const text = await answer.text(), type = answer.headers.get("Content-Type") ?? "";
  if (type.includes("json")) return JSON.parse(text).detail;
  const said = new DOMParser().parseFromString(text, "text/html").querySelector("main .caution");
  return said?.textContent ?? `The server answers ${answer.status}.`;
}

// Gives {result} or {fault}, which has a `detail` and may have a `line`.
export async function post(url, body) {
  try {
    const answer = await fetch(url, { method: "POST", body, headers: { "X-Seqml-Page": "1" } });
    const json = await answer.clone().json().catch(() => null);
    if (answer.ok) return { result: json };
    if (answer.status === 401) return { fault: { detail: "You are signed out. Reload the page to sign in again." } };
    return { fault: json ?? { detail: await reason(answer) } };
  } catch {
    return { fault: { detail: UNREACHABLE } };
  }
}
