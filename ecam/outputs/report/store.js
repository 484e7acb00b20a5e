// Keeps the reader's records in the browser's local storage, under each image's content, and undoes changes.

const keyOf = (item) => `ecam-record/${item.digest ?? item.id}`;

// Chromium gives a page that uses its storage too soon an empty one, which keeps nothing and raises no error. It is
// too soon until the browser has noted that the page is open. Its answer to any question shows that it has, whereas
// a timer shows nothing. Listening for storage events counts as a use.
const storageReady = () => navigator.permissions.query({ name: "persistent-storage" }).catch(() => {});

class Store {
  #records = new Map();
  #states = new Map(); // the state of each case that has one, so that a long list is filtered quickly
  #casesByKey = Map.groupBy(cases, keyOf);
  #unsaved = new Set(); // the keys of the records that the browser refused to store
  #exported = true;
  #steps = { undo: [], redo: [] };

  constructor(onChange) {
    this.onChange = onChange;
    this.#load();
    addEventListener("storage", (event) => {
      if (!event.key?.startsWith("ecam-record/") || this.#unsaved.has(event.key)) return;
      this.#set(event.key, this.#parse(event.newValue) ?? EMPTY_RECORD);
      this.onChange();
    });
    addEventListener("beforeunload", (event) => {
      if (this.#unsaved.size && !this.#exported) event.preventDefault();
    });
  }

  record(item) {
    return this.#records.get(keyOf(item)) ?? EMPTY_RECORD;
  }

  state(item) {
    return this.#states.get(item) ?? "";
  }

  get markedCount() {
    return this.#states.size;
  }

  // Make one step that can be undone. `records` maps keys to new records; `place` is the case and finding.
  change(records, place) {
    this.#steps.redo = [];
    this.#apply({ records, place }, "undo");
  }

  // `direction` is "undo" or "redo".
  can(direction) {
    return this.#steps[direction].length > 0;
  }

  // Returns the place where the step was made.
  step(direction) {
    const step = this.#steps[direction].pop();
    if (step) this.#apply(step, direction === "undo" ? "redo" : "undo");
    return step?.place;
  }

  noteExport() {
    this.#exported = true;
  }

  #apply({ records, place }, reversedBy) {
    const before = new Map([...records.keys()].map((key) => [key, this.#records.get(key) ?? EMPTY_RECORD]));
    this.#steps[reversedBy].push({ records: before, place });
    for (const [key, record] of records) {
      this.#set(key, record);
      this.#unsaved.add(key);
    }
    this.#exported = false;
    this.#save();
    this.onChange();
  }

  #set(key, record) {
    this.#records.set(key, record);
    for (const item of this.#casesByKey.get(key) ?? []) {
      const state = stateIn(record, item);
      if (state) this.#states.set(item, state);
      else this.#states.delete(item);
    }
  }

  #save() {
    try {
      for (const key of this.#unsaved) {
        localStorage.setItem(key, JSON.stringify(this.#records.get(key)));
        this.#unsaved.delete(key);
      }
    } catch {
      // The storage is full or forbidden. The next change tries again.
    }
    byId("unsaved").hidden = !this.#unsaved.size;
  }

  #load() {
    let stored;
    try {
      stored = Object.entries(localStorage);
    } catch {
      byId("unsaved").hidden = false;
      return;
    }
    for (const [key, text] of stored) {
      if (key.startsWith("ecam-record/")) this.#set(key, this.#parse(text) ?? EMPTY_RECORD);
    }
    // Earlier releases kept a mark under "ecam/REPORT/ID". A case that had no digest has its record under its id.
    const firstMarks = Map.groupBy(stored, ([key]) => key.match(/^ecam\/[^/]+\/(.*)/)?.[1]);
    for (const item of cases) {
      if (this.#records.has(keyOf(item))) continue;
      let record = this.#records.get(`ecam-record/${item.id}`);
      for (const [, text] of record ? [] : (firstMarks.get(item.id) ?? [])) {
        const { judged: result, mark } = this.#parse(text) ?? {};
        if (result === resultOf(item)) record = withMarkApplied(EMPTY_RECORD, item, mark);
        else if (mark) record ??= { ...EMPTY_RECORD, marks: [{ result, mark }] };
      }
      if (!record) continue;
      this.#set(keyOf(item), record);
      this.#unsaved.add(keyOf(item));
    }
    this.#save();
  }

  #parse(text) {
    try {
      return JSON.parse(text);
    } catch {
      return null;
    }
  }
}
