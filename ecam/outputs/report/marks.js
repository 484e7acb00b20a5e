// The reviewer's marks. Pages opened from disk share one localStorage, so each key names its report.

class Marks {
  #marks = new Map();

  constructor(onChange) {
    this.onChange = onChange;
    this.#load();
    addEventListener("storage", () => {
      this.#load();
      onChange();
    });
  }

  of(item) {
    return this.#marks.get(item) ?? "";
  }

  get size() {
    return this.#marks.size;
  }

  toggle(item, mark) {
    const clear = this.of(item) === mark;
    if (clear) this.#marks.delete(item);
    else this.#marks.set(item, mark);
    this.#stored((storage) => {
      if (clear) storage.removeItem(this.#key(item));
      else storage.setItem(this.#key(item), JSON.stringify({ mark, judged: this.#judged(item) }));
    });
    this.onChange();
  }

  download() {
    const notText = new RegExp(settings.notText, "i");
    const cell = (text) => `"${(notText.test(text) ? "'" : "") + text.replaceAll('"', '""')}"`;
    const rows = cases
      .filter((item) => this.of(item))
      .map((item) => {
        const present = item.findings.filter((finding) => finding.present).map((finding) => finding.name);
        return [item.image, this.of(item), present.join(" | ")].map(cell).join(",");
      });
    const link = element("a");
    const text = ["\ufeffimage,mark,findings_present", ...rows, ""].join("\r\n");
    link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    link.download = "marks.csv";
    link.click();
  }

  #key(item) {
    return `ecam/${settings.report}/${item.id}`;
  }

  // A mark is about a result. If the case is predicted again with other votes or boxes, it no longer holds.
  #judged(item) {
    return item.findings
      .filter((finding) => finding.present || finding.boxes.length)
      .map(({ name, present, boxes }) => [name, present, ...boxes.map((b) => [b.x, b.y, b.width, b.height])].join())
      .sort()
      .join(";");
  }

  #load() {
    this.#stored((storage) => {
      for (const item of cases) {
        const saved = JSON.parse(storage.getItem(this.#key(item)));
        if (saved?.judged === this.#judged(item)) this.#marks.set(item, saved.mark);
        else this.#marks.delete(item);
      }
    });
  }

  #stored(action) {
    try {
      action(localStorage);
    } catch {
      byId("unsaved").hidden = false;
    }
  }
}
