"""Images after the frozen part of the encoder."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Encoded:
    """Images after the frozen part of the encoder. Learning and prediction accept this in place of images."""

    hidden: Tensor  # the trunk's output
    features: Tensor  # [N, d] the frozen view

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | Tensor | list[int]) -> "Encoded":
        return Encoded(**{name: part[rows] for name, part in vars(self).items() if part is not None})
