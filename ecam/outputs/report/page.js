// Joins the worklist, the viewer and the marks to the buttons and the keyboard.

const viewer = new Viewer();
const marks = new Marks(() => {
  worklist.draw();
  showMark();
});
const worklist = new Worklist(marks, (entry) => {
  viewer.show(entry?.item, entry?.finding);
  showMark();
});

function showMark() {
  const item = worklist.current?.item;
  for (const id of ["agree", "disagree"]) {
    byId(id).disabled = !item;
    byId(id).setAttribute("aria-pressed", Boolean(item) && marks.of(item) === `${id}d`);
  }
}

function showSection(name) {
  for (const section of ["cases", "scores"]) {
    byId(section).hidden = section !== name;
    byId(`show-${section}`)?.setAttribute("aria-pressed", section === name);
  }
}

function showWorst(kind, column, descending) {
  showSection("cases");
  worklist.only(kind, column, descending);
}

const move = (step) => worklist.select(worklist.position + step);
const press = (id) => () => byId(id).click();

const BUTTONS = {
  "show-cases": () => showSection("cases"),
  "show-scores": () => showSection("scores"),
  "worst-misses": () => showWorst("miss", "probability", false),
  "worst-alarms": () => showWorst("alarm", "probability", true),
  "worst-boxes": () => showWorst("boxed", "iou", false),
  previous: () => move(-1),
  next: () => move(1),
  agree: () => marks.toggle(worklist.current.item, "agreed"),
  disagree: () => marks.toggle(worklist.current.item, "disagreed"),
  export: () => marks.download(),
  reset: () => viewer.reset(),
  clear: () => {
    byId("filters").reset();
    worklist.refresh();
  },
};
for (const [id, action] of Object.entries(BUTTONS)) byId(id)?.addEventListener("click", action);

const KEYS = {
  arrowdown: () => move(1),
  arrowright: () => move(1),
  j: () => move(1),
  arrowup: () => move(-1),
  arrowleft: () => move(-1),
  k: () => move(-1),
  pagedown: () => move(20),
  pageup: () => move(-20),
  home: () => move(-Infinity),
  end: () => move(Infinity),
  f: () => viewer.nextFinding(),
  a: press("agree"),
  d: press("disagree"),
  1: press("layer-map"),
  2: press("layer-mask"),
  3: press("layer-boxes"),
  4: press("layer-truth"),
  m: press("layer-members"),
  "+": () => viewer.zoomBy(1.25),
  "=": () => viewer.zoomBy(1.25),
  "-": () => viewer.zoomBy(0.8),
  0: press("reset"),
};

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || byId("cases").hidden) return;
  if (event.target.matches("#filters *")) {
    if (key === "enter" && event.target.matches("input")) event.target.blur();
    return;
  }
  if (event.target.type === "range" && ["arrowleft", "arrowright", "home", "end"].includes(key)) return;
  if (!Object.hasOwn(KEYS, key)) return;
  event.preventDefault();
  if (!(event.repeat && ["a", "d"].includes(key))) KEYS[key]();
});

// A choice made with the mouse hands the keys back, so that the next arrow moves to the next case.
let pointed = false;
addEventListener("pointerdown", () => (pointed = true));
addEventListener("keydown", () => (pointed = false));
byId("filters").addEventListener("change", (event) => {
  if (pointed && event.target.matches("select")) event.target.blur();
});

const boxed = cases.some((item) => item.findings.some((finding) => finding.iou != null));
document.body.classList.toggle("unboxed", !boxed);
worklist.refresh();
