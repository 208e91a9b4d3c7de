"""The linear head, alone and under each output alignment. N images, C classes, d features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamalign import LearningConfig
from streamalign.adaptation.alignment import Geometry, Reference, Transport, contrastive_loss, running_share
from streamalign.bundle import Prior


class Plain(nn.Module):
    """Logits f Wᵀ + b from zero, among all the classes seen so far. Class ids count up in order of arrival."""

    def __init__(self, classes: int, prior: Prior, config: LearningConfig) -> None:
        super().__init__()
        self.prior, self.config, self.seen = prior, config, 0
        self.weight = nn.Parameter(prior.mean.new_zeros(classes, len(prior.mean)))
        self.bias = nn.Parameter(prior.mean.new_zeros(classes))

    def groups(self) -> list[dict[str, object]]:
        """For Adam."""
        return [{"params": [self.weight, self.bias], "lr": self.config.head_rate}]

    def logits(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight[: self.seen], self.bias[: self.seen])

    def loss(self, features: Tensor, frozen: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.logits(features), targets)

    def answer(self, features: Tensor, frozen: Tensor) -> Tensor:
        """The logits of all the images that are scored at one point of the stream."""
        return self.logits(features)


class Masked(Plain):
    """MISA's logit mask (Kang et al., 2025): only the classes in the batch compete."""

    def loss(self, features: Tensor, frozen: Tensor, targets: Tensor) -> Tensor:
        present, places = targets.unique(return_inverse=True)
        return functional.cross_entropy(self.logits(features)[:, present], places)


class StreamAlign(Masked):
    """The product's step: over the mask, the head sees (1 − α) f + α f̂, and the contrastive loss is added."""

    by_batch = True  # a step takes m and Σ_cur from its own batch, as in the paper

    def __init__(self, classes: int, prior: Prior, config: LearningConfig) -> None:
        super().__init__(classes, prior, config)
        self.geometry, self.reference, self.steps = Geometry.start(prior), Reference.of(prior, config), 0

    def loss(self, features: Tensor, frozen: Tensor, targets: Tensor) -> Tensor:
        config = self.config
        share = running_share(features.new_tensor(self.steps), config)
        self.geometry, self.steps = self.geometry.toward(features, share), self.steps + 1
        used = self.geometry.toward(features, 1.0) if self.by_batch else self.geometry
        aligned = Transport.between(used, self.reference)(features)
        contrastive = contrastive_loss(features, aligned, targets, config.temperature)
        classification = super().loss(torch.lerp(features, aligned, config.alpha), frozen, targets)
        return classification + config.contrastive_weight * contrastive

    def answer(self, features: Tensor, frozen: Tensor) -> Tensor:
        matrix, offset = Transport.between(self.geometry, self.reference).blend(self.config.alpha)
        return self.logits(features @ matrix + offset)


class RunningStreamAlign(StreamAlign):
    by_batch = False


class Slca(Plain):
    """SLCA's classifier alignment (Zhang et al., 2023): a copy of the head is retrained on a Gaussian for each class.

    A stream has no task boundaries. So it aligns before each scoring, on the features as they were when they
    arrived, and does not shrink the means of older tasks.
    """

    EPOCHS, DRAWS, RATE, TEMPERATURE = 5, 256, 0.01, 0.1

    def __init__(self, classes: int, prior: Prior, config: LearningConfig) -> None:
        super().__init__(classes, prior, config)
        self.members = [prior.mean.new_zeros(0, len(prior.mean))] * classes
        self.random = torch.Generator(prior.mean.device).manual_seed(config.seed)

    def loss(self, features: Tensor, frozen: Tensor, targets: Tensor) -> Tensor:
        for id_ in targets.unique().tolist():
            self.members[id_] = torch.cat([self.members[id_], features.detach()[targets == id_]])
        return super().loss(features, frozen, targets)

    @torch.enable_grad()
    def answer(self, features: Tensor, frozen: Tensor) -> Tensor:
        head = [each[: self.seen].detach().clone().requires_grad_() for each in (self.weight, self.bias)]
        optimizer = torch.optim.SGD(head, self.RATE, momentum=0.9, weight_decay=5e-4)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.EPOCHS)
        for _ in range(self.EPOCHS):
            drawn = torch.cat([self.draw(id_) for id_ in range(self.seen)])
            for rows in torch.randperm(len(drawn), generator=self.random, device=drawn.device).split(self.DRAWS):
                logits = functional.normalize(functional.linear(drawn[rows], *head), eps=1e-7) / self.TEMPERATURE
                optimizer.zero_grad()
                functional.cross_entropy(logits, rows // self.DRAWS).backward()
                optimizer.step()
            schedule.step()
        return functional.linear(features, *head).detach()

    def draw(self, id_: int) -> Tensor:
        """μ + z (X − μ)/√(n − 1) with z ~ N(0, I) has the class's covariance, even where that is singular."""
        members = self.members[id_]
        mean = members.mean(0)
        noise = torch.randn(self.DRAWS, len(members), generator=self.random, device=members.device)
        return torch.addmm(mean, noise, (members - mean) / max(len(members) - 1, 1) ** 0.5)


class Mvp(Plain):
    """MVP's parts at the output (Moon et al., 2023): learned logit masks, feature scaling and a focal loss.

    An image takes the mask whose key is nearest its frozen feature. MVP's own prompts are left out.
    """

    MASKS, RATE, MARGIN, FOCAL_SHARE = 10, 5e-3, 0.5, 0.5

    def __init__(self, classes: int, prior: Prior, config: LearningConfig) -> None:
        super().__init__(classes, prior, config)
        keys = torch.randn(self.MASKS, len(prior.mean), generator=torch.Generator().manual_seed(config.seed))
        self.keys = nn.Parameter(keys.to(prior.mean.device))
        self.masks = nn.Parameter(prior.mean.new_full((self.MASKS, classes), -1))
        self.uses = prior.mean.new_ones(self.MASKS)

    def groups(self) -> list[dict[str, object]]:
        return [*super().groups(), {"params": [self.keys, self.masks], "lr": self.RATE}]

    def loss(self, features: Tensor, frozen: Tensor, targets: Tensor) -> Tensor:
        chosen, mask = self._choose(frozen)
        with torch.no_grad():
            scale = 1 + self.MARGIN - functional.cosine_similarity(self.weight[targets], features)
            focus = 1 - self.FOCAL_SHARE + self.FOCAL_SHARE * self.ignored(features, mask, targets)
        losses = functional.cross_entropy(mask * self.logits(features / scale[:, None]), targets, reduction="none")
        # Keys move toward their images and away from each other, and less so the more they have been used.
        uses = self.uses[chosen, None]
        near = (_distances(frozen, self.keys).gather(1, chosen[:, None]) / uses).exp().mean()
        apart = (_distances(self.keys[chosen], self.keys) / uses).exp().mean()
        self.uses = self.uses + chosen.bincount(minlength=self.MASKS)
        return (focus * losses).mean() - torch.log(apart / (apart + near))

    def ignored(self, features: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        """1 − cosine of a sample's gradient and the batch's, both for the row of the sample's class."""
        errors = mask * ((mask * self.logits(features)).softmax(1) - functional.one_hot(targets, self.seen))
        own = errors.gather(1, targets[:, None]) * features
        return 1 - functional.cosine_similarity(own, (errors.T @ features)[targets])

    def answer(self, features: Tensor, frozen: Tensor) -> Tensor:
        return self._choose(frozen)[1] * self.logits(features)

    def _choose(self, frozen: Tensor) -> tuple[Tensor, Tensor]:
        chosen = (_distances(frozen, self.keys) * self.uses).argmin(1)
        return chosen, 2 * self.masks[chosen, : self.seen].sigmoid()


def _distances(first: Tensor, second: Tensor) -> Tensor:
    return 1 - functional.normalize(first) @ functional.normalize(second).T


HEADS: dict[str, type[Plain]] = {
    "none": Plain,
    "SLCA": Slca,
    "MVP": Mvp,
    "mask": Masked,
    "mask + StreamAlign": StreamAlign,
    "mask + StreamAlign, running": RunningStreamAlign,
}
