// The viewer. Style rules lay out the layers from a few variables, so every pane zooms and pans together.

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function picture(path, className, description = "") {
  const image = element("img", className);
  image.alt = description;
  image.draggable = false;
  image.src = path.split("/").map(encodeURIComponent).join("/");
  return image;
}

class Viewer {
  centre = { x: 0.5, y: 0.5 }; // the point of the image, in 0..1, at the middle of each pane
  stage = byId("stage");

  constructor() {
    byId("controls").addEventListener("input", () => this.apply());
    byId("layer-members").addEventListener("input", () => this.#drawStage());
    new ResizeObserver(() => this.#arrange()).observe(this.stage);
    this.stage.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.stage.addEventListener("pointerdown", (event) => this.stage.setPointerCapture(event.pointerId));
    this.stage.addEventListener("pointermove", (event) => this.#drag(event));
  }

  show(item, finding) {
    if (item !== this.item) byId("zoom").value = 1;
    Object.assign(this, { item, finding });
    byId("name").textContent = item?.name ?? "No case matches the filters";
    byId("name").title = item?.image ?? "";
    byId("verdict").textContent = finding ? this.#verdict() : "";
    byId("findings").replaceChildren(...(item?.findings ?? []).map((each) => this.#chip(each)));
    byId("findings").hidden = !(item?.findings.length > 1);
    byId("cautions").replaceChildren(
      ...(item?.flags ?? []).map((flag) => element("li", "caution", `Caution: ${flag}`)),
      ...[...(item?.notes ?? []), item?.dicom_error].filter(Boolean).map((note) => element("li", "", note)),
    );
    this.#drawStage();
    this.apply();
  }

  nextFinding() {
    if (!this.finding) return;
    const { findings } = this.item;
    this.show(this.item, findings[(findings.indexOf(this.finding) + 1) % findings.length]);
  }

  zoomBy(factor) {
    byId("zoom").value *= factor;
    this.apply();
  }

  reset() {
    for (const id of ["zoom", "brightness", "contrast", "opacity"]) byId(id).value = byId(id).defaultValue;
    this.apply();
  }

  apply() {
    for (const id of ["opacity", "zoom", "brightness", "contrast"]) {
      this.stage.style.setProperty(`--${id}`, byId(id).value);
    }
    const margin = 0.5 / byId("zoom").value;
    for (const axis of ["x", "y"]) {
      this.centre[axis] = Math.max(margin, Math.min(this.centre[axis], 1 - margin));
      this.stage.style.setProperty(`--${axis}`, this.centre[axis]);
    }
    for (const layer of ["map", "mask", "boxes", "truth"]) {
      this.stage.classList.toggle(`no-${layer}`, !byId(`layer-${layer}`).checked);
    }
  }

  #verdict() {
    const { item, finding } = this;
    const members = memberCount(item);
    return [
      `${finding.name}: voted ${finding.present ? "present" : "absent"}`,
      `probability ${decimal(finding.probability)}`,
      members ? `${finding.votes} of ${members} votes` : `votes ${finding.votes}`,
      finding.agreement != null && `agreement ${decimal(finding.agreement)}`,
      finding.label != null && `labelled ${finding.label ? "present" : "absent"}`,
      finding.iou != null && `IoU ${decimal(finding.iou)}`,
      item.view && `${item.view} view`,
    ]
      .filter(Boolean)
      .join(" · ");
  }

  #chip(finding) {
    const chip = element("button", outcome(finding), `${finding.name} ${decimal(finding.probability)}`);
    chip.title = outcome(finding);
    chip.setAttribute("aria-pressed", finding === this.finding);
    chip.addEventListener("click", () => this.show(this.item, finding));
    return chip;
  }

  #drawStage() {
    const { item, finding } = this;
    const say = (text) => element("p", "empty", text);
    let panes = [];
    if (item?.layers) {
      const { findings, members } = item.layers;
      const layers = finding && Object.hasOwn(findings, finding.name) ? findings[finding.name] : undefined;
      panes = [this.#pane(layers, 0, layers ? "Fused" : "No map: the finding was not localised")];
      if (layers && byId("layer-members").checked) {
        panes.push(...members.map((member, index) => this.#pane(layers, index + 1, member)));
      }
      this.stage.style.setProperty("--aspect", item.width / item.height);
    } else if (item?.picture) panes = [picture(item.picture, "picture", "The case's picture")];
    else if (item) panes = [say("error" in item ? `No result: ${item.error}` : "No picture was saved for this case.")];
    this.stage.replaceChildren(...panes);
    this.#arrange();
  }

  // Tile 0 of a finding's maps is the fused map; the members' follow, each with a spare row above and below.
  #pane(layers, tile, caption) {
    const { item, finding } = this;
    const radiograph = picture(item.layers.radiograph, "radiograph", "The radiograph");
    const frame = element("div", "frame", radiograph);
    const pane = element("figure", "pane", frame, element("figcaption", "", caption));
    radiograph.addEventListener("error", () => {
      pane.replaceChildren(element("p", "empty", "The image is missing. Keep the report folder beside this page."));
    });
    if (layers) {
      const tiles = picture(layers.maps, "");
      const pitch = settings.tile + 2;
      tiles.style.height = `${(100 * pitch * (memberCount(item) + 1)) / settings.tile}%`;
      tiles.style.top = `${(-100 * (tile * pitch + 1)) / settings.tile}%`;
      frame.append(element("div", "map", tiles));
    }
    const rectangles = (boxes, kind) =>
      (boxes ?? []).map(({ x, y, width, height }) => shape("rect", { class: kind, x, y, width, height }));
    const drawn = rectangles(finding?.true_boxes, "true-box");
    if (tile === 0) {
      const transform = `scale(${item.width / 1000} ${item.height / 1000})`;
      if (layers?.outline) drawn.push(shape("path", { class: "mask", d: layers.outline, transform }));
      drawn.push(...rectangles(finding?.boxes, "box"));
    }
    frame.append(shape("svg", { viewBox: `0 0 ${item.width} ${item.height}`, preserveAspectRatio: "none" }, ...drawn));
    return pane;
  }

  // Use the number of columns that shows the images largest.
  #arrange() {
    const count = this.stage.childElementCount;
    const aspect = this.item?.width / this.item?.height || 1;
    const size = (columns) =>
      Math.min(this.stage.clientWidth / columns, (aspect * this.stage.clientHeight) / Math.ceil(count / columns));
    let best = 1;
    for (let columns = 2; columns <= count; columns++) if (size(columns) > size(best)) best = columns;
    this.stage.style.setProperty("--columns", best);
  }

  // Zoom about the pointer: the point under it stays where it is.
  #wheel(event) {
    const frame = event.target.closest(".pane")?.querySelector(".frame");
    if (!frame || !event.deltaY) return;
    event.preventDefault();
    const bounds = frame.getBoundingClientRect();
    const point = { x: (event.clientX - bounds.x) / bounds.width, y: (event.clientY - bounds.y) / bounds.height };
    const before = byId("zoom").value;
    byId("zoom").value *= event.deltaY < 0 ? 1.2 : 1 / 1.2;
    for (const axis of ["x", "y"]) {
      this.centre[axis] = point[axis] + ((this.centre[axis] - point[axis]) * before) / byId("zoom").value;
    }
    this.apply();
  }

  #drag(event) {
    const frame = this.stage.querySelector(".frame");
    if (!frame || !this.stage.hasPointerCapture(event.pointerId)) return;
    this.centre.x -= event.movementX / frame.offsetWidth;
    this.centre.y -= event.movementY / frame.offsetHeight;
    this.apply();
  }
}
