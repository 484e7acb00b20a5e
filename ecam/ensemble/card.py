"""The model card: what an ensemble is, what it was made from, and how well it does. It names no path or patient."""

from collections.abc import Mapping, Sequence
from typing import Any

from ecam.ensemble.familiarity import UNCHECKED
from ecam.ensemble.manifest import DataUse, Manifest
from ecam.estimates import shown
from ecam.fusion.voting import FindingSpec
from ecam.members.contract import MemberSpec
from ecam.tables import Table, markdown, plain_markdown
from ecam.wording import count

_STEPS = {
    "trained": "The members were trained on labels",
    "fitted": "The votes and the fusion were fitted",
    "refitted": "The votes and the fusion were refitted",
    "taught": "The heads were taught with boxes",
}
# A column's title, and where its figure is among a finding's scores.
_SCORES = {
    "AUROC (chance: 0.5)": ("classification", "ensemble", "auroc"),
    "Recall": ("classification", "ensemble", "recall"),
    "Specificity": ("classification", "ensemble", "specificity"),
    "IoU": ("localisation", "ensemble", "iou"),
    "IoU, fixed-box control": ("localisation", "control", "iou"),
    "IoU, shuffled": ("localisation", "ensemble", "iou_shuffled"),
    "Hit rate": ("localisation", "ensemble", "hit_rate"),
    "Hit rate, control": ("localisation", "control", "hit_rate"),
}
_LIMITS = (
    "This is research software, not a medical device.",
    "The scores hold for data like the ensemble's own. Thresholds rarely travel to another hospital: check them "
    "there with `ecam evaluate`, and mend them with `ecam refit`.",
    "A map shows what a classifier responds to, which can be a tube or the view as well as the disease.",
)


def card_scores(scores: Mapping[str, Any], how: str) -> dict[str, Any]:
    """The part of `metrics.json` that a card shows, by finding. `how` says which images were scored."""
    findings = {
        name: {key: own[key] for key in ("images", "positives", "boxed")}
        | {"how": how}
        | {
            title: own[kind][row][metric]
            for title, (kind, row, metric) in _SCORES.items()
            if metric in own.get(kind, {}).get(row, {})
        }
        for name, own in scores["findings"].items()
    }
    return {"findings": findings}


def model_card(manifest: Manifest, scores: Mapping[str, Any] | None) -> str:
    """As Markdown. `scores` come from `card_scores`."""
    members = [
        [one.name, _made_of(one), str(one.size), one.cam or manifest.cam, _known(one, manifest)]
        for one in manifest.members
    ]
    findings = [
        [spec.name, _decision(spec), "yes" if spec.calibrated else "no", _fusion(spec)]
        for spec in manifest.findings
    ]
    limits = [
        *map(plain_markdown, manifest.warnings),
        *map(plain_markdown, manifest.doubts),
        *([] if manifest.familiar else [UNCHECKED]),
        *_LIMITS,
    ]
    sections = [
        "# Model card\n",
        markdown(Table("Members", ["Name", "Network", "Input pixels", "Map", "Findings"], members)),
        markdown(Table("Findings", ["Name", "Present when", "Calibrated", "Boxes"], findings)),
        _history(manifest.history),
        _scores(scores),
        "## Limits\n\n" + "".join(f"- {limit}\n" for limit in limits),
    ]
    return "\n".join(sections)


def _made_of(member: MemberSpec) -> str:
    """Each kind names its network in one of these fields."""
    fields = member.model_dump()
    network = next((fields[key] for key in ("backbone", "encoder", "network") if fields.get(key)), "")
    layer = f", mapped at {fields['layer']}" if fields.get("layer") else ""
    return f"{network} ({member.kind.replace('_', ' ')}){layer}"


def _known(member: MemberSpec, manifest: Manifest) -> str:
    return "all" if len(member.findings) == len(manifest.findings) > 1 else ", ".join(member.findings)


def _decision(spec: FindingSpec) -> str:
    if spec.threshold is not None:
        return f"the mean probability reaches {spec.threshold:.3f}, for {spec.operating_point}"
    thresholds = [
        "abstains" if one.abstains else f"{one.threshold:.3f}" for one in spec.voters_by_member.values()
    ]
    return f"most members reach their thresholds: {', '.join(thresholds)}"


def _fusion(spec: FindingSpec) -> str:
    fitted = (
        f"fitted on {count(spec.fitted_on, 'boxed image')}" if spec.fitted_on else "nothing fitted on boxes"
    )
    fitted += f"; taught with {count(spec.taught_boxes, 'box', 'boxes')}" if spec.taught_boxes else ""
    fitted += "" if spec.checks else "; not checked for trust"
    return "withheld" if spec.doubt else f"{spec.fusion}; {fitted}"


def _history(history: Sequence[DataUse]) -> str:
    if not history:
        return "## Data\n\nThe ensemble holds no record of the data that it was made from.\n"
    rows = [
        [
            _STEPS[use.step],
            *(f"{number:,}" for number in (use.images, use.patients, use.boxes)),
            ", ".join(f"{name} {number:,}" for name, number in use.positives.items()),
        ]
        for use in history
    ]
    return markdown(Table("Data", ["Step", "Images", "Patients", "Boxes", "Positives"], rows))


def _scores(scores: Mapping[str, Any] | None) -> str:
    if not scores:
        return "## Scores\n\nThe ensemble holds no scores. `ecam evaluate` measures them.\n"
    findings = scores["findings"]
    titles = [title for title in _SCORES if any(title in own for own in findings.values())]
    rows = [
        [
            name,
            f"{own['images']} {own['how']} ({own['positives']} positive, {own['boxed']} boxed)",
            *(shown(own[title]) if title in own else "" for title in titles),
        ]
        for name, own in findings.items()
    ]
    note = "With 95% intervals over patients."
    return markdown(Table("Scores", ["Finding", "Images", *titles], rows, note))
