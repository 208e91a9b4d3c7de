"""What the adapted view keeps. These records are part of the checkpoint format."""

from dataclasses import dataclass

from torch import Tensor

from streamalign.adaptation.alignment import Geometry
from streamalign.adaptation.carry import Carry
from streamalign.memory.precision import Precision


@dataclass(frozen=True)
class Sample:
    """An image that is kept as the trunk's output: held out, waiting for a gradient step, or rehearsed."""

    serial: int
    class_id: int
    key: int
    hidden: Tensor
    features: Tensor
    colours: Tensor | None = None


@dataclass(frozen=True)
class Adaptation:
    """The adapter and the head with their optimizer, all on the compute device."""

    weights: dict[str, Tensor]  # the adapter's, and the head's rows under HEAD: [C, d], and a linear head's bias last
    first_moments: dict[str, Tensor]
    second_moments: dict[str, Tensor]
    geometry: Geometry
    trained: tuple[int, ...] = ()  # by class id: samples that took part in a step
    steps: int = 0
    classification_loss: float | None = None
    contrastive_loss: float | None = None
    feature_shift: float | None = None  # 1 − cosine of the adapted and the frozen features


@dataclass(frozen=True)
class Audit:
    """The guard's last look at samples that were left out, and the adapter that it looked at."""

    serial: int
    samples: int
    memory_accuracy: float
    adapted_accuracy: float | None
    mix_accuracy: float
    recalls: Tensor  # [C] of the mix, by class id; NaN without held-out samples
    weights: dict[str, float]  # by view
    adapter: dict[str, Tensor]  # empty while the adapted view has no weight
    carry: Carry | None
    time: float | None = None  # of the latest sample before it
    classes: int = 0  # that had two samples or more
    answers: Tensor | None = None  # [N, 2] each judged sample's class id, and that of the mix's answer
    precision: Precision | None = None
    leniency: float = 0.0  # added to the strangeness that the memory expects of known images
