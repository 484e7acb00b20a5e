// The cases, and the words for them. The page joins its scripts into one module, with this one first.
// Names come from users' files, so they enter the page only as text, never as markup.

const byId = (id) => document.getElementById(id);
const settings = JSON.parse(byId("settings").textContent);
const cases = JSON.parse(byId("case-data").textContent);

for (const item of cases) {
  item.name = item.image.split(/[\\/]/).pop();
  item.findings ??= [];
  const boxed = (finding) => finding.boxes.length > 0;
  item.findings.sort((a, b) => b.present - a.present || boxed(b) - boxed(a) || b.probability - a.probability);
}

function element(tag, className = "", ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

const decimal = (value) => value?.toFixed(2) ?? "";
const memberCount = (item) => item.layers?.members.length;
// Cases without layers do not name their members, so the most votes seen stands in for their number.
const mostVotes = cases.reduce(
  (most, item) => Math.max(most, memberCount(item) ?? 0, ...item.findings.map((finding) => finding.votes)),
  0,
);

function outcome(finding) {
  if (!finding) return "error";
  if (finding.present) return finding.label === false ? "false alarm" : "present";
  return finding.label === true ? "miss" : "absent";
}
