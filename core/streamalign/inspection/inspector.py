"""The patch view's part of the scorer. N images of P patches with W channels, D kinds."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from streamalign.encoder.taps import APPEARANCE
from streamalign.inspection import frames, oddness, verdict
from streamalign.inspection.mixing import mixed
from streamalign.inspection.oddness import peak, standard
from streamalign.inspection.solved import PatchView
from streamalign.tensors import NEVER, grown, keep

_FAR = 1e6  # from any good image's counts


class Inspected(NamedTuple):
    heat: Tensor  # [N, rows, columns] in defect scores
    stains: Tensor  # [N, rows, columns] the same for colour, and nowhere above the image's own
    peaks: Tensor  # [N] of the heat, or the score of a stain
    faults: Tensor  # [N, 1 + FAULTS] the scores of the whole frame: for its counts, and for each fault
    kinds: Tensor  # [N, rows, columns] the kind that each patch shows, or −1
    logits: Tensor  # [N, D]
    unfit: Tensor  # [N]


class Inspector(nn.Module):
    """`room` gives the rows that a buffer has for so many."""

    def __init__(self, view: PatchView, room: Callable[[int], int]) -> None:
        super().__init__()
        known = view.references
        self.layout, self.is_taught = known.layout, view.taught is not None
        self.centres = grown(centres := torch.cat(known.centres), room(len(centres)))
        self.scales, self.clusters, self.whitening = known.scales, known.clusters, known.whitening
        self.counts, self.count_scale = grown(known.counts, room(len(known.counts)), _FAR), known.count_scale
        self.most_plainest, self.limits, self.places = known.most_plainest, known.limits, None
        if known.places:
            places = torch.cat(known.places, dim=1).transpose(0, 1)
            self.place_weights, self.hue_weight = known.place_weights, known.hue_weight
            self.places = grown(places, room(len(places))).transpose(0, 1).float().contiguous()
        if taught := view.taught:
            rows, mixing = room(len(taught.offsets)), taught.mixing
            self.among_patches = grown(taught.among_patches.T, rows)
            self.of_whole_images = grown(taught.of_whole_images.T, rows)
            self.offsets, self.spare = grown(taught.offsets, rows), grown(0 * taught.offsets[:, 0], rows, NEVER)
            self.naming = grown(taught.stretch * mixing.naming, rows)
            self.names_regions, self.names_frames = grown(taught.names_regions, rows), grown(taught.names_frames, rows)
            self.whole_share, self.scale, self.trust = mixing.whole_share, mixing.scale, mixing.trust
        keep(self)

    def extra_repr(self) -> str:
        return repr(self.layout)

    def forward(self, patches: Tensor, features: Tensor) -> Inspected:
        grids, appearance = patches[..., :-APPEARANCE].float(), patches[..., -APPEARANCE:].float()
        flat, layout, by_cell = grids.flatten(1, 2), self.layout, None
        if self.places is not None:
            cells = oddness.cells(grids, self.hue_weight * frames.hues(appearance), layout)
            by_cell = oddness.misplaced(cells, self.places) * self.place_weights
        by_patch = oddness.distances(grids, self.centres)
        heat = oddness.heat(by_patch, by_cell, self.scales, layout)
        faults, stain, stains = self._of_the_whole(flat, by_patch.flatten(1), appearance.flatten(1, 2))
        kinds, logits, unfit = torch.full_like(heat, -1, dtype=torch.int64), heat[:, :0], 0 * heat[:, 0]
        if self.is_taught:
            heat, kinds, logits, unfit = self._taught(heat, faults, flat, features)
        shape, peaks = grids.shape[:3], torch.maximum(peak(heat, layout.peak), stain)
        return Inspected(heat.reshape(shape), stains.reshape(shape), peaks, faults, kinds.reshape(shape), logits, unfit)

    def _of_the_whole(self, flat: Tensor, by_patch: Tensor, appearance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        counts = oddness.shares(flat, self.clusters) @ self.whitening
        apart = oddness.miscounted(counts, self.counts) / oddness.relit(by_patch, self.most_plainest)
        miscounted = standard(apart, self.count_scale)[:, None]
        if self.limits is None:
            faults = nn.functional.pad(miscounted, (0, len(frames.FAULTS)), value=NEVER)
            return faults, faults[:, -1], torch.full_like(flat[..., 0], NEVER)
        measured = frames.measures(appearance)
        stain = frames.stained(measured, self.limits)
        stains = torch.minimum(frames.stained_patches(appearance, self.limits), stain[:, None])
        return torch.cat([miscounted, frames.faults(measured, self.limits)], dim=1), stain, stains

    def _taught(self, heat: Tensor, faults: Tensor, flat: Tensor, features: Tensor) -> tuple[Tensor, ...]:
        """A taught kind is looked for only among the oddest patches, as it was learned."""
        count, (odd, rows) = self.layout.peak, heat.topk(self.layout.candidates)
        along = flat @ self.among_patches.T + self.offsets[:, 0]
        whole = (features @ self.of_whole_images.T + self.offsets[:, 1])[:, None]
        known = standard((along + self.whole_share * (whole - along) + self.spare).amax(2), self.scale)
        best = peak(along.gather(1, rows[..., None].expand(-1, -1, along.shape[2])), count, 1)[:, None]
        logits, by_patch = (each * self.naming[:, 0] + whole * self.naming[:, 1] + self.spare for each in (best, along))
        logits = logits.masked_fill(frames.is_faulty(faults[:, 1:].amax(1))[:, None, None] & ~self.names_frames, NEVER)
        kinds = by_patch.where(self.names_regions, NEVER).argmax(2).where(verdict.unfit(heat, known) <= 0, -1)
        known = known.gather(1, rows)
        unfit = verdict.unfit(torch.maximum(peak(odd, count), faults[:, 0]), peak(known, count))
        return heat.scatter(1, rows, mixed(odd, known, self.trust)), kinds, logits[:, 0], unfit
