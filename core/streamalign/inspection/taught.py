"""What finds the kinds of defect, solved from the kept images and their marks.

The kinds are the classes of defect, and after them the labels that only marks have.
N images of Q candidate patches with W channels, D kinds, d features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from streamalign.bundle import Prior
from streamalign.images import Region
from streamalign.inspection import mixing, runs
from streamalign.inspection.findings import Finding, findings
from streamalign.inspection.gallery import GalleryImage
from streamalign.inspection.kinds import Examples, Kinds
from streamalign.inspection.marked import Marked
from streamalign.inspection.mixing import Matches, Mixing, spread
from streamalign.inspection.oddness import peak, standard
from streamalign.inspection.survey import Reading, Survey
from streamalign.memory.classes import Classes
from streamalign.tensors import NEVER

_SOUND_PATCHES = 8  # of each good image
_MOST_FINDINGS, _MOST_LABELS = 1000, 64
_MARKS_AS_EVIDENCE = 4  # at most, of one image


class Teaching(NamedTuple):
    """What people have said of the images, beyond their classes."""

    classes: Classes
    good: frozenset[int]
    marks: Marked
    region: Region | None

    def is_like(self, other: "Teaching") -> bool:
        return (self.classes.ids, self.good) == (other.classes.ids, other.good) and self.marks is other.marks


@dataclass(frozen=True)
class Taught:
    """The directions and offsets give standard scores of the good images."""

    class_ids: Tensor
    labels: tuple[str, ...]  # of the other kinds
    among_patches: Tensor  # [W, D]
    of_whole_images: Tensor  # [d, D]
    offsets: Tensor  # [D, 2]
    stretch: Tensor  # [D, 2] from those to one unit for all kinds, in which they compete for the label
    mixing: Mixing
    names_regions: Tensor  # [D] False for a class that is found by its marks of other labels
    names_frames: Tensor  # [D] whether any of its images had a fault of the whole frame


class Judgement(NamedTuple):
    """Of each image, by directions without it."""

    peaks: Tensor  # [N] of its heat
    known: Tensor  # [N] the peak of how well it shows a taught kind
    logits: Tensor  # [N, classes of defect]
    is_judged: Tensor  # [N]; a kind's only part cannot be


def teach(
    survey: Survey,
    images: Sequence[GalleryImage],
    readings: Sequence[Reading],
    folds: Tensor,
    is_faulty: Tensor,
    said: Teaching,
    prior: Prior,
) -> tuple[Taught, Judgement]:
    """The good images come first, and have `folds`.

    They are left out apart from defects, so that they meet the directions that later good parts will.
    """
    first, count = len(folds), survey.layout.peak
    class_ids, kinds = torch.tensor([each.class_id for each in images[first:]]).unique(return_inverse=True)
    examples, labels, is_marked, names_regions = _examples(images, readings, kinds, class_ids.tolist(), said)
    # In the order of kinds, so that each kind's parts go to different folds.
    layouts = torch.stack([each.layout for each in readings[first:]])
    firsts, parts = runs.parts(layouts, survey.usual_layout).unique(return_inverse=True)
    folds = torch.cat([folds, runs.FOLDS + kinds[firsts].argsort(stable=True).argsort()[parts] % runs.FOLDS])
    weights, good = torch.cat([torch.zeros(first), 1 / parts.bincount()[parts]]), examples.kinds == 0
    finder, heat = Kinds(examples, survey.bank, prior), torch.stack([each.heat[each.oddest[0]] for each in readings])
    along, whole = torch.zeros(*heat.shape, examples.count), torch.zeros(len(heat), examples.count)
    in_findings = torch.zeros(*examples.heat.shape, examples.count)
    for fold in folds.unique():
        out = folds == fold
        among_patches, of_whole_images = finder.directions(~out)
        along[out] = torch.stack([readings[row].oddest[1] for row in out.nonzero()[:, 0]]).float() @ among_patches
        whole[out] = examples.features[out] @ of_whole_images
        in_findings[out[examples.images]] = examples.patches[out[examples.images]] @ among_patches
        weights[out] *= torch.isin(examples.kinds[out], examples.kinds[~out])  # nothing left shows a lone part's kind
    found = torch.stack([peak(along, count, 1), whole], dim=-1)
    usual, units = found[good].mean(0), spread(found[good])
    found, stretch = (found - usual) / units, units / units.mean(0)
    matches, rows = Matches(heat, (along - usual[:, 0]) / units[:, 0], found[..., 1]), examples.images[is_marked]
    in_marks = (in_findings[is_marked] - usual[:, 0]) / units[:, 0]
    marks = Matches(examples.heat[is_marked], in_marks, 0 * found[rows, :, 1])  # the whole image locates nothing
    mark_weights = weights[rows] * (_MARKS_AS_EVIDENCE / rows.bincount()[rows]).clamp_max(1)
    shown = len(firsts) + float(mark_weights.sum() - weights[rows.unique()].sum())  # a part's further marks count too
    share, scale, trust = mixing.trusted(matches, good, weights, marks, mark_weights, shown, count)
    stretched = (found * stretch)[:, : len(class_ids)]
    mix = Mixing(share, scale, trust, mixing.naming(stretched[~good], kinds, weights[~good]))
    among_patches, of_whole_images = finder.directions(examples.kinds >= 0)
    known = standard(matches.known(share), scale)
    names_frames = torch.isin(torch.arange(examples.count), kinds[is_faulty[first:]])
    directions = among_patches / units[:, 0], of_whole_images / units[:, 1]
    taught = Taught(class_ids, labels, *directions, -usual / units, stretch, mix, names_regions, names_frames)
    logits = (stretched @ mix.naming).masked_fill(is_faulty[:, None] & ~names_frames[: len(class_ids)], NEVER)
    peaks = peak(mixing.mixed(heat, known, trust), count)
    return taught, Judgement(peaks, peak(known, count), logits, good | (weights > 0))


def _examples(
    images: Sequence[GalleryImage], readings: Sequence[Reading], kinds: Tensor, class_ids: list[int], said: Teaching
) -> tuple[Examples, tuple[str, ...], Tensor, Tensor]:
    """With the labels that only marks have, which findings are marks, and which kinds name regions."""
    first, labels, found = len(images) - len(kinds), list[str](), list[tuple[int, int, Finding]]()
    sound = [
        (row, each.oddest[1][:_SOUND_PATCHES].float(), each.heat[each.oddest[0][:_SOUND_PATCHES]])
        for row, each in enumerate(readings[:first])
    ]

    def kind_of(label: str | None, own: int) -> int:
        id_ = said.classes.ids.get(label or "")
        if id_ in class_ids:
            return class_ids.index(id_)
        if label is None or id_ in said.good or (label not in labels and len(labels) == _MOST_LABELS):
            return own
        labels.extend({label} - {*labels})
        return len(class_ids) + labels.index(label)

    for row, own in reversed([*enumerate(kinds.tolist(), first)]):
        one = findings(readings[row], said.marks.by_key.get(images[row].key), said.region)
        sound.append((row, one.sound, one.sound_heat))
        found += [(row, kind_of(each.label, own), each) for each in one.shown[: max(1, _MOST_FINDINGS - len(found))]]
    # A class whose marks all have other labels is found by all of them.
    lacking = {*range(len(class_ids))} - {kind for _, kind, _ in found}
    found += [
        (row, own, replace(each, is_marked=False))
        for row, _, each in found
        if (own := int(kinds[row - first])) in lacking
    ]
    rows, finding_kinds, shown = zip(*found, strict=True)
    examples = Examples(
        len(class_ids) + len(labels),
        torch.cat([kinds.new_zeros(first), kinds + 1]),
        torch.stack([each.features for each in images]),
        torch.tensor(rows),
        torch.tensor(finding_kinds),
        torch.stack([each.heat for each in shown]),
        torch.stack([each.patches for each in shown]).float(),
        torch.tensor([each.size for each in shown]),
        torch.cat([patches for _, patches, _ in sound]),
        torch.cat([heat for _, _, heat in sound]),
        torch.cat([torch.full((len(heat),), row) for row, _, heat in sound]),
    )
    names_regions = torch.tensor([kind not in lacking for kind in range(examples.count)])
    return examples, tuple(labels), torch.tensor([each.is_marked for each in shown]), names_regions
