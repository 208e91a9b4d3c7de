"""One gradient step, as a function of tensors alone. No shape or branch depends on a value, so it can be a CUDA graph.

N samples, C rows of the head, d features.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from streamalign.adaptation.adapters import Adapter, Weights, rate_of
from streamalign.adaptation.alignment import Geometry, Reference, Transport, contrastive_loss, running_share
from streamalign.adaptation.heads import TrainedHead
from streamalign.adaptation.records import Adaptation
from streamalign.encoder.graphs import Named
from streamalign.encoder.run import Backbone
from streamalign.tensors import copies

HEAD = "head"
_GROUPS = ("weights", "first_moments", "second_moments")


def packed(adaptation: Adaptation) -> Named:
    """An adaptation's tensors, as a step takes and gives them."""
    named = {f"{group}/{name}": value for group in _GROUPS for name, value in getattr(adaptation, group).items()}
    return named | {"mean": adaptation.geometry.mean.float(), "covariance": adaptation.geometry.covariance.float()}


def unpacked(named: Named) -> Adaptation:
    weights, first, second = (
        {name.partition("/")[2]: value for name, value in named.items() if name.startswith(f"{group}/")}
        for group in _GROUPS
    )
    return Adaptation(weights, first, second, Geometry(named["mean"], named["covariance"]))


class Step:
    def __init__(self, backbone: Backbone, adapter: Adapter, head: TrainedHead, reference: Reference) -> None:
        self._backbone, self._adapter, self._head, self._reference = backbone, adapter, head, reference
        self._config = adapter.config

    def __call__(self, hidden: Tensor, frozen: Tensor, counts: Tensor, **tensors: Tensor) -> Named:
        """`counts` [N, 3] has each sample's class id, the samples that trained that class, and the steps so far.

        Returns the new tensors, and as `figures` the two losses, the feature shift and a sum that shows any overflow.
        """
        config, old, (class_ids, trained, steps) = self._config, unpacked(tensors), counts.unbind(1)
        weights, first, second = map(_copied, (old.weights, old.first_moments, old.second_moments))
        own = {name: value.requires_grad_() for name, value in weights.items() if name != HEAD}

        with torch.enable_grad():
            features, backward = self._backbone.trace_apart(self._adapter.bind(own), hidden, frozen)
            geometry = old.geometry.toward(features, running_share(steps[0], config))
            used = geometry if config.geometry == "running" else geometry.toward(features, 1.0)
            aligned = Transport.between(used, self._reference)(features)
            blended = torch.lerp(features, aligned, config.alpha)
            classification = self._classification(blended, weights[HEAD], class_ids, trained == 0)
            contrastive = contrastive_loss(features, aligned, class_ids, config.temperature)
            loss = classification + config.contrastive_weight * contrastive + self._adapter.penalty(own, frozen)
            slope, *direct = torch.autograd.grad(loss, [features, *weights.values()], materialize_grads=True)

        gradients = dict(zip(weights, direct, strict=True))
        for name, gradient in zip(own, backward(slope, list(own.values())), strict=True):
            gradients[name] = gradients[name] + gradient
        new = Adaptation({name: value.detach() for name, value in weights.items()}, first, second, geometry)
        self._adam(new, gradients, steps[0], [HEAD], config.head_rate)
        self._adam(new, gradients, steps[0], list(own), rate_of(config))
        shift = 1 - functional.cosine_similarity(features, frozen).mean()
        total = torch.stack([value.sum() for value in (*new.weights.values(), *second.values())]).sum()
        return packed(new) | {"figures": torch.stack([classification, contrastive, shift, total]).detach()}

    def _classification(self, blended: Tensor, head: Tensor, class_ids: Tensor, is_new: Tensor) -> Tensor:
        """Only the classes of this step compete, so absent ones are not pushed away.

        Each sample has a column, and a class's first sample stands for it. A new class gets its start in `head`.
        """
        same = (class_ids[:, None] == class_ids).float()
        firsts = same.argmax(1)
        head.index_copy_(0, class_ids, self._head.started(head[class_ids], is_new, same @ blended.detach())[firsts])
        logits = self._head.logits(blended, head.requires_grad_().index_select(0, class_ids))
        repeats = firsts != torch.arange(len(firsts), device=firsts.device)
        return functional.cross_entropy(logits.masked_fill(repeats, -torch.inf), firsts)

    @staticmethod
    def _adam(new: Adaptation, gradients: Weights, steps: Tensor, names: list[str], rate: float) -> None:
        adam(
            [new.weights[name] for name in names],
            [gradients[name].contiguous() for name in names],
            [new.first_moments[name] for name in names],
            [new.second_moments[name] for name in names],
            [],
            list(steps.float().repeat(len(names))),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )


def _copied(weights: Weights) -> Weights:
    return dict(zip(weights, copies(value.contiguous() for value in weights.values()), strict=True))
