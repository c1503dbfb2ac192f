// Sorts and filters the tables of results. The choices are kept for the tab, so a refresh or a reload leaves them.
const KEY = `tables ${location.pathname}`;
const chosen = JSON.parse(sessionStorage.getItem(KEY)) ?? { filter: "", sorts: {} };
const NUMBER = /^(?:[<>] )?([-+]?\d[\d,]*\.?\d*(?:e[-+]?\d+)?)(?:$|[ /%])/;

function text(cell) {
  const own = cell.cloneNode(true);
  own.querySelectorAll("sup").forEach((mark) => mark.remove());
  return own.textContent.trim().replaceAll("−", "-");
}

// Numbers as numbers, then text, and empty cells last in either direction.
function compare(a, b, sign) {
  if (!a || !b) return !a - !b;
  const [x, y] = [a, b].map((each) => parseFloat(NUMBER.exec(each)?.[1].replaceAll(",", "")));
  return sign * (isNaN(x) - isNaN(y) || x - y || a.localeCompare(b, "en", { numeric: true }));
}

const headings = (table) => [...[...table.tHead.rows].at(-1).cells];
const title = (table) => table.closest("[data-table]").dataset.table;

export function arrange(root) {
  root.querySelector("#filter")?.setAttribute("value", chosen.filter);
  const words = chosen.filter.toLowerCase().split(/\s+/).filter(Boolean);
  for (const table of root.querySelectorAll("[data-table] table")) {
    const [column, sign] = chosen.sorts[title(table)] ?? [];
    const names = headings(table).map((heading, i) => {
      heading.tabIndex = 0;
      heading.setAttribute("aria-sort", i !== column ? "none" : sign > 0 ? "ascending" : "descending");
      return text(heading);
    });
    const rows = [...table.tBodies[0].rows].map((row, i) => {
      const texts = [...row.cells].map(text);
      const plain = texts.join(" ").toLowerCase(), pairs = texts.map((each, n) => `${names[n]}=${each}`.toLowerCase());
      row.hidden = !words.every((word) => plain.includes(word) || pairs.includes(word));
      return { row, place: (row.dataset.place ??= i), value: texts[column] ?? "" };
    });
    rows.sort((a, b) => compare(a.value, b.value, sign) || a.place - b.place);
    table.tBodies[0].replaceChildren(...rows.map(({ row }) => row));
    const left = rows.filter(({ row }) => row.hidden).length;
    table.closest("[data-table]").querySelector(".filtered").textContent = left ? `The filter hides ${left} of ${rows.length} rows.` : "";
  }
}

function remember() {
  sessionStorage.setItem(KEY, JSON.stringify(chosen));
  arrange(document);
}

function sortBy({ target }) {
  const heading = target.closest("[data-table] th[aria-sort]");
  if (!heading) return;
  const next = { none: 1, ascending: -1 }[heading.getAttribute("aria-sort")];
  chosen.sorts[title(heading)] = next ? [heading.cellIndex, next] : [];
  remember();
}

addEventListener("click", sortBy);
addEventListener("keydown", (event) => event.key === "Enter" && sortBy(event));
addEventListener("input", ({ target }) => {
  if (target.id !== "filter") return;
  chosen.filter = target.value;
  remember();
});
