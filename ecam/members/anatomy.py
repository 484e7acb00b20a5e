"""Where a member looks for a finding, and how it turns what it sees there into a map.

A *field* says for each position of an image, from 0 to 1, whether it lies in one part of the chest. Fields are
(images, parts, rows, columns), in the order of `PARTS`.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from ecam.schema import Strict

# Sides are the patient's, so the right lung is on the left of the image. The chest reaches past both lungs.
PARTS = ("right_lung", "left_lung", "heart", "chest")
Region = Literal["lungs", "right_lung", "left_lung", "upper_lungs", "heart", "chest", "anywhere"]

_LEAST = 1e-6  # keeps logarithms and roots away from 0
# A power above 1 narrows a map to its peak. One below 1 widens it, from an organ's borders to the whole organ.
_POWERS = {"texture": 1.0, "spot": 2.0, "shape": 0.4}
_FADING = 6  # the upper lungs fade downwards, as this power of the share of the lungs that lies lower still


class Focus(Strict):
    """A texture covers any share of its region, a spot is small, and a shape is the whole organ's outline."""

    region: Region = "lungs"
    form: Literal["texture", "spot", "shape"] = "texture"


def field_of(fields: Tensor, region: Region) -> Tensor:
    """(images, rows, columns)"""
    if region == "anywhere":
        return torch.ones_like(fields[:, 0])
    if region == "lungs":
        return (fields[:, 0] + fields[:, 1]).clamp(max=1)
    if region == "upper_lungs":
        lungs = field_of(fields, "lungs")
        rows = lungs.sum(2, keepdim=True)
        above = (rows.cumsum(1) - rows / 2) / (rows.sum(1, keepdim=True) + _LEAST)
        return lungs * (1 - above) ** _FADING
    return fields[:, PARTS.index(region)]


def regions_of(fields: Tensor, focus: Sequence[Focus]) -> Tensor:
    """The field of each finding's region: (images, findings, rows, columns)."""
    return torch.stack([field_of(fields, one.region) for one in focus], 1).clamp(min=_LEAST)


def evidence_of(class_map: Tensor, regions: Tensor, focus: Sequence[Focus]) -> Tensor:
    """Maps that are 0 wherever a finding is surely absent. Both inputs are (images, findings, rows, columns).

    Disease often reaches a region's margin, where the field fades, so only a shape is weighted by the field itself.
    The other forms are weighted by its root.
    """
    powers = class_map.new_tensor([_POWERS[one.form] for one in focus])[:, None, None]
    roots = class_map.new_tensor([1.0 if one.form == "shape" else 0.5 for one in focus])[:, None, None]
    return (torch.nn.functional.softplus(class_map) * regions**roots + _LEAST**3) ** powers
