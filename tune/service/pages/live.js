// Keeps a page current. The server draws and escapes all HTML; this only puts it in place.
const PAUSE_MS = 2000;
const notice = document.getElementById("notice");

function say(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

// Changes only what differs, so that focus, selections and a button being pressed stay as they are.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType === Node.TEXT_NODE && fresh.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
  } else if (old.cloneNode().isEqualNode(fresh.cloneNode()) && old.childNodes.length === fresh.childNodes.length) {
    [...fresh.childNodes].forEach((child, i) => patch(old.childNodes[i], child));
  } else {
    old.replaceWith(fresh);
  }
}

async function poll(url, use, lost = () => {}) {
  for (;;) {
    try {
      const answer = await fetch(url);
      if (answer.status === 401) return location.reload();
      if (answer.ok) await use(answer);
      else lost(`The server answers ${answer.status}. This is what it showed last.`);
    } catch {
      lost("The server cannot be reached. This is what it showed last.");
    }
    do await new Promise((wake) => setTimeout(wake, PAUSE_MS));
    while (document.hidden);
  }
}

if (document.querySelector("[data-live]")) {
  poll(location.pathname, async (answer) => {
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    for (const part of page.querySelectorAll("[data-live]")) patch(document.getElementById(part.id), part);
    say("");
  }, say);
}

for (const part of document.querySelectorAll("[data-source]")) {
  let shown;
  poll(part.dataset.source, async (answer) => {
    const html = await answer.text();
    if (html !== shown) part.innerHTML = shown = html;
  });
}

document.addEventListener("click", async ({ target }) => {
  const { post, confirm: question } = target.dataset;
  if (!post || (question && !confirm(question))) return;
  try {
    const answer = await fetch(post, { method: "POST", headers: { "X-Seqml-Page": "1" } });
    if (!answer.ok) alert((await answer.json()).detail);
    else if (post === "/logout") location.reload();
  } catch {
    alert("The server cannot be reached.");
  }
});
