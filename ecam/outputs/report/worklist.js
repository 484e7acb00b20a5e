// The worklist. An entry is a case with the one finding that its row shows. Only rows in sight are built.

const ROW_HEIGHT = 28;

const SHOWN = {
  all: () => true,
  present: (item, finding) => finding?.present,
  absent: (item, finding) => finding && !finding.present,
  split: (item, finding) => finding?.votes > 0 && finding.votes < (memberCount(item) ?? mostVotes),
  wrong: (item, finding) => ["miss", "false alarm"].includes(outcome(finding)),
  miss: (item, finding) => outcome(finding) === "miss",
  alarm: (item, finding) => outcome(finding) === "false alarm",
  boxed: (item, finding) => finding?.iou != null,
  flagged: (item) => item.flags?.length > 0,
  error: (item) => "error" in item,
};

class Worklist {
  entries = [];
  position = -1;
  order = { column: "probability", descending: true };
  #collator = new Intl.Collator(undefined, { numeric: true });

  constructor(marks, onSelect) {
    Object.assign(this, { marks, onSelect });
    const names = new Set(cases.flatMap((item) => item.findings.map((finding) => finding.name)));
    byId("finding").append(...[...names].sort().map((name) => new Option(name, name)));
    byId("filters").addEventListener("input", () => this.refresh());
    byId("filters").addEventListener("submit", (event) => event.preventDefault());
    byId("scroller").addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(byId("scroller"));
    byId("rows").addEventListener("click", (event) => {
      const row = event.target.closest("[data-position]");
      if (row) this.select(Number(row.dataset.position));
    });
    for (const heading of document.querySelectorAll("[data-sort]")) {
      heading.addEventListener("click", () => {
        const column = heading.dataset.sort;
        const again = column === this.order.column;
        this.order = { column, descending: again ? !this.order.descending : heading.matches(".number") };
        this.refresh(null);
      });
    }
  }

  get current() {
    return this.entries[this.position];
  }

  // Show one kind of case and no other filter but the finding, in the given order.
  only(kind, column, descending) {
    const finding = byId("finding").value;
    byId("filters").reset();
    byId("finding").value = finding;
    byId("show").value = kind;
    this.order = { column, descending };
    this.refresh(null);
  }

  // Filter and sort afresh. The case with the id `keep` stays selected if it is still listed.
  refresh(keep = this.current?.item.id) {
    const search = byId("search").value.trim().toLowerCase();
    const name = byId("finding").value;
    const shown = SHOWN[byId("show").value];
    const mark = byId("marked").value;
    const least = byId("least-probability").valueAsNumber;
    const most = byId("most-agreement").valueAsNumber;
    const passes = (item, finding) =>
      shown(item, finding) &&
      (!name || finding?.name === name || shown === SHOWN.error) &&
      (!least || finding?.probability >= least) &&
      (Number.isNaN(most) || (finding?.agreement ?? Infinity) <= most);
    // Of several findings a row shows the leading one; among wrong or boxed ones, the first in the order.
    const byOrder = [SHOWN.miss, SHOWN.alarm, SHOWN.wrong, SHOWN.boxed].includes(shown);

    this.entries = [];
    for (const item of cases) {
      if (!item.image.toLowerCase().includes(search)) continue;
      if (mark !== "any" && this.marks.of(item) !== mark) continue;
      const found = (item.findings.length ? item.findings : [undefined])
        .filter((finding) => passes(item, finding))
        .map((finding) => ({ item, finding }));
      if (byOrder) found.sort((a, b) => this.#compare(a, b));
      if (found.length) this.entries.push(found[0]);
    }
    this.entries.sort((a, b) => this.#compare(a, b));
    for (const heading of document.querySelectorAll("[data-sort]")) {
      const direction = this.order.descending ? "descending" : "ascending";
      heading.setAttribute("aria-sort", heading.dataset.sort === this.order.column ? direction : "none");
    }
    this.select(this.entries.findIndex((entry) => entry.item.id === keep));
  }

  select(position) {
    this.position = Math.max(0, Math.min(position, this.entries.length - 1));
    this.draw();
    const scroller = byId("scroller");
    const top = this.position * ROW_HEIGHT;
    const lowest = top + 2 * ROW_HEIGHT - scroller.clientHeight; // the heading covers one row
    scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, lowest));
    this.draw();
    this.onSelect(this.current);
  }

  draw() {
    const scroller = byId("scroller");
    const total = this.entries.length;
    const first = Math.max(0, Math.min(Math.floor(scroller.scrollTop / ROW_HEIGHT), total) - 10);
    const last = Math.min(total, first + Math.ceil(scroller.clientHeight / ROW_HEIGHT) + 20);
    const space = (rows) => {
      const row = element("tr", "space");
      row.style.height = `${rows * ROW_HEIGHT}px`;
      return row;
    };
    const rows = this.entries.slice(first, last).map((entry, index) => this.#row(entry, first + index));
    byId("rows").replaceChildren(space(first), ...rows, space(total - last));
    const errors = cases.filter(SHOWN.error).length;
    byId("count").textContent =
      `${total} of ${cases.length} cases · ${this.marks.size} marked` +
      (errors ? ` · ${errors} ${errors === 1 ? "error" : "errors"}` : "");
  }

  #row({ item, finding }, position) {
    const others = item.findings.filter((other) => other.present && other !== finding).length;
    const members = memberCount(item);
    const mark = this.marks.of(item);
    const cells = [
      element("td", item.flags?.length ? "flagged" : "", item.name),
      element("td", others ? "more" : "", finding?.name ?? ""),
      element("td", "number", decimal(finding?.probability)),
      element("td", "number", finding ? finding.votes + (members ? `/${members}` : "") : ""),
      element("td", "number", decimal(finding?.agreement)),
      element("td", "number", decimal(finding?.iou)),
      element("td", outcome(finding), outcome(finding)),
      element("td", mark, { agreed: "✓", disagreed: "✗" }[mark] ?? ""),
    ];
    cells[0].title = item.image;
    cells[1].title = (finding?.name ?? "") + (others ? `; ${others} more voted present` : "");
    cells[1].dataset.more = `+${others}`;
    cells[7].title = mark;
    const row = element("tr", "", ...cells);
    row.dataset.position = position;
    row.style.height = `${ROW_HEIGHT}px`;
    row.setAttribute("aria-current", position === this.position);
    return row;
  }

  #value({ item, finding }) {
    const { column } = this.order;
    if (column === "image") return item.name;
    if (column === "finding") return finding?.name;
    if (column === "result") return outcome(finding);
    if (column === "mark") return this.marks.of(item) || undefined;
    return finding?.[column];
  }

  // Entries with no value go last, whichever way the column is sorted.
  #compare(first, second) {
    const [a, b] = [this.#value(first), this.#value(second)];
    if (a == null || b == null) return (a == null) - (b == null);
    const difference = typeof a === "string" ? this.#collator.compare(a, b) : a - b;
    return this.order.descending ? -difference : difference;
  }
}
