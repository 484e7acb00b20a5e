// Joins the parts of the page to each other, to the buttons and to the keys.

await storageReady();
const store = new Store(() => {
  worklist.followMarks();
  viewer.showRecord();
});
const view = new View();
const editor = new Editor(store, view);
const gestures = new Gestures(view, editor);
const viewer = new Viewer(store, view, editor);
const worklist = new Worklist(store, (entry) => viewer.show(entry?.item, entry?.finding));

function showSection(name) {
  for (const section of ["cases", "scores"]) {
    byId(section).hidden = section !== name;
    byId(`show-${section}`)?.setAttribute("aria-pressed", section === name);
  }
  if (name === "scores") byId("scores").focus(); // so that the keys scroll it
}

function showWorst(kind, column, descending) {
  showSection("cases");
  worklist.only(kind, column, descending);
}

function goTo({ item, finding } = {}) {
  if (item && item !== viewer.item) worklist.goTo(item);
  if (finding && finding !== viewer.finding) viewer.show(item, finding);
}

// Undo or redo, and show the case where it happens.
function step(direction) {
  editor.select(-1);
  goTo(store.step(direction));
}

const BUTTONS = {
  "show-cases": () => showSection("cases"),
  "show-scores": () => showSection("scores"),
  "worst-misses": () => showWorst("miss", "probability", false),
  "worst-alarms": () => showWorst("alarm", "probability", true),
  "worst-boxes": () => showWorst("boxed", "iou", false),
  previous: () => worklist.move(-1),
  next: () => worklist.move(1),
  agree: () => viewer.toggleMark("agreed"),
  disagree: () => viewer.toggleMark("disagreed"),
  present: () => viewer.togglePresence(true),
  absent: () => viewer.togglePresence(false),
  edit: () => editor.toggle(),
  accept: () => editor.accept(),
  delete: () => editor.remove(),
  undo: () => step("undo"),
  redo: () => step("redo"),
  export: () => exportCorrections(store),
  "export-marks": () => exportMarks(store),
  import: () => byId("file").click(),
  "close-message": () => (byId("message").hidden = true),
  reset: () => view.reset(),
  clear: () => {
    byId("filters").reset();
    worklist.refresh();
  },
};
for (const [id, action] of Object.entries(BUTTONS)) byId(id)?.addEventListener("click", action);

byId("file").addEventListener("change", async ({ target }) => {
  if (target.files.length) await importFile(store, target.files[0]);
  target.value = ""; // so that the same file can be chosen again
});

const press = (id) => () => byId(id).click();
const arrow = (across, down) => (event) => {
  if (event.shiftKey) editor.nudge(across, down, false);
  else worklist.move(across + down);
};
const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const onArrows = (action) => Object.fromEntries(Object.entries(ARROWS).map(([key, way]) => [key, action(...way)]));

listenToKeys(
  {
    ...onArrows(arrow),
    j: press("next"),
    k: press("previous"),
    pagedown: () => worklist.move(20),
    pageup: () => worklist.move(-20),
    home: () => worklist.move(-Infinity),
    end: () => worklist.move(Infinity),
    f: () => viewer.nextFinding(),
    a: press("agree"),
    d: press("disagree"),
    p: press("present"),
    n: press("absent"),
    b: press("edit"),
    c: press("accept"),
    i: () => editor.insert(),
    s: () => editor.selectNext(),
    delete: press("delete"),
    backspace: press("delete"),
    escape: () => {
      gestures.cancel();
      editor.select(-1);
    },
    1: press("layer-map"),
    2: press("layer-mask"),
    3: press("layer-boxes"),
    4: press("layer-truth"),
    m: press("layer-members"),
    "+": () => view.zoomBy(1.25),
    "=": () => view.zoomBy(1.25),
    "-": () => view.zoomBy(0.8),
    0: press("reset"),
    "?": press("show-help"),
  },
  {
    ...onArrows((across, down) => () => editor.nudge(across, down, true)),
    z: (event) => step(event.shiftKey ? "redo" : "undo"),
    y: () => step("redo"),
  },
);

function followAddress() {
  const { section, order, item, finding } = readAddress();
  showSection("cases"); // a hidden list cannot scroll to its case
  worklist.order = order;
  worklist.refresh(item?.id ?? null);
  goTo({ item, finding });
  showSection(section);
}

// Browsers limit how often an address may change, so a key that is held down changes it only when let go.
function updateAddress({ repeat }) {
  const { item, finding } = viewer;
  if (!repeat)
    writeAddress({ section: byId("cases").hidden ? "scores" : "cases", order: worklist.order, item, finding });
}
for (const type of ["click", "input", "keydown", "keyup"]) addEventListener(type, updateAddress);
addEventListener("popstate", followAddress);

document.body.classList.toggle("unboxed", !cases.some((item) => item.findings.some((finding) => finding.iou != null)));
followAddress();
