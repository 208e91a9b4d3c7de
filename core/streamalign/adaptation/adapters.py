"""Base learners: ways to adapt the tail. An adapter holds no state; its weights are passed in."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from streamalign.adaptation import low_rank
from streamalign.config import LearningConfig
from streamalign.encoder.halves import Tail, sharing_copy
from streamalign.encoder.vit import AttentionBlock
from streamalign.errors import ConfigError
from streamalign.tensors import keep

Weights = dict[str, Tensor]


class View(nn.Module):
    """The trunk's output and the frozen features, to adapted features. What was learned is in its buffers."""

    def __init__(self, tail: Tail) -> None:
        super().__init__()
        self.tail = tail

    def forward(self, hidden: Tensor, frozen: Tensor) -> Tensor:
        features: Tensor = self.tail(hidden)
        return features


class Adapter(ABC):
    default_rate: float

    def __init__(self, tail: Tail, width: int, config: LearningConfig, typed: Tail | None = None) -> None:
        """`typed` is the same tail with its weights in the number type that it runs in."""
        self.tail, self.width, self.config, self._typed = tail, width, config, typed or tail

    @abstractmethod
    def initial(self, generator: torch.Generator) -> Weights:
        """Starting weights, on any device."""

    @abstractmethod
    def bind(self, weights: Weights) -> View:
        """The adapted view, differentiable in `weights`. The frozen tail is left as it is."""

    def freeze(self, weights: Weights) -> View:
        """The same view in its fastest form, for prediction."""
        return self.bind(weights)

    def penalty(self, weights: Weights, frozen: Tensor) -> Tensor | float:
        """A term of the adapter's own for the loss."""
        return 0.0

    def _cast(self, parameters: Weights) -> Weights:
        return {name: value.to(self._typed.get_parameter(name).dtype) for name, value in parameters.items()}

    def _with(self, parameters: Weights) -> Tail:
        tail = sharing_copy(self._typed)
        for name, value in parameters.items():
            owner, _, attribute = name.rpartition(".")
            delattr(tail.get_submodule(owner), attribute)
            tail.get_submodule(owner).register_buffer(attribute, value)
        return tail


class Full(Adapter):
    """Tunes every parameter of the adapting blocks."""

    default_rate = 2e-5

    def initial(self, generator: torch.Generator) -> Weights:
        return {name: value.detach().clone() for name, value in self.tail.blocks.named_parameters("blocks")}

    def bind(self, weights: Weights) -> View:
        return View(self._with(weights))

    def freeze(self, weights: Weights) -> View:
        return self.bind(self._cast(weights))


class Lora(Adapter):
    """Adds a low-rank term to every linear layer and dense convolution of the adapting blocks."""

    default_rate, one_blocks_rate = 3e-4, 1e-3

    def initial(self, generator: torch.Generator) -> Weights:
        weights, rank = Weights(), self.config.lora_rank
        for name, layer in self._layers.items():
            bound = layer.weight[0].numel() ** -0.5
            down = torch.empty(rank, *layer.weight.shape[1:]).uniform_(-bound, bound, generator=generator)
            weights |= {f"{name}.down": down, f"{name}.up": torch.zeros(len(layer.weight), rank)}
        return weights

    def bind(self, weights: Weights) -> View:
        # A folded block reads its qkv weight and never calls the layer, so the gradient must pass through it.
        folded = [
            f"blocks.{at}.block.attn.qkv" for at, block in enumerate(self.tail.blocks) if getattr(block, "folds", False)
        ]
        tail = self._with(self._merged(weights, folded))
        for name in self._layers.keys() - folded:
            layer, down, up = tail.get_submodule(name), weights[f"{name}.down"], weights[f"{name}.up"]
            if isinstance(layer, nn.Conv2d):
                layer.register_forward_hook(functools.partial(low_rank.add_to_convolution, down, up))
            else:
                with torch.no_grad():
                    (merged,) = self._cast(self._merged(weights, [name])).values()
                bias = self._layers[name].bias
                vars(layer)["forward"] = functools.partial(low_rank.linear, merged, bias, down, up)
        return View(tail)

    def freeze(self, weights: Weights) -> View:
        return View(self._with(self._cast(self._merged(weights, self._layers))))

    def _merged(self, weights: Weights, names: Iterable[str]) -> Weights:
        merged = Weights()
        for name in names:
            own, up, down = self._layers[name].weight, weights[f"{name}.up"], weights[f"{name}.down"]
            merged[f"{name}.weight"] = torch.addmm(own.flatten(1), up, down.flatten(1)).view(own.shape)
        return merged

    @functools.cached_property
    def _layers(self) -> dict[str, nn.Linear | nn.Conv2d]:
        return {
            name: layer
            for name, layer in self.tail.blocks.named_modules(prefix="blocks")
            if isinstance(layer, nn.Linear) or (type(layer) is nn.Conv2d and layer.groups == 1)
        }


class DualPrompt(Adapter):
    """Prefix prompts (Wang et al., ECCV 2022), with no task identity.

    The first adapting blocks share one prompt. The next ones take the expert whose key is nearest the frozen view.
    """

    default_rate = 5e-3
    SHARED_LENGTH, EXPERT_LENGTH, EXPERTS = 5, 20, 10

    def __init__(self, tail: Tail, width: int, config: LearningConfig, typed: Tail | None = None) -> None:
        super().__init__(tail, width, config, typed)
        if not all(isinstance(block, AttentionBlock) for block in tail.blocks):
            raise ConfigError("the adapter 'dualprompt' needs a plain ViT; use 'lora' or 'full' with this backbone")
        self._shared = min(2, len(tail.blocks) // 2)
        self._expert = min(3, len(tail.blocks) - self._shared)

    def initial(self, generator: torch.Generator) -> Weights:
        shapes = {
            "shared": (self._shared, 2, self.SHARED_LENGTH, self.width),
            "experts": (self.EXPERTS, self._expert, 2, self.EXPERT_LENGTH, self.width),
            "keys": (self.EXPERTS, self.width),
        }
        return {name: torch.empty(shape).uniform_(-1, 1, generator=generator) for name, shape in shapes.items()}

    def bind(self, weights: Weights) -> View:
        return _Prompted(self._typed, weights)

    def penalty(self, weights: Weights, frozen: Tensor) -> Tensor:
        """Pulls each chosen key toward the images that chose it."""
        return (1 - _match(weights["keys"], frozen).amax(1)).mean()


class _Prompted(View):
    def __init__(self, tail: Tail, weights: Weights) -> None:
        super().__init__(tail)
        self.shared, self.experts, self.keys = weights["shared"], weights["experts"], weights["keys"]
        keep(self)

    def forward(self, hidden: Tensor, frozen: Tensor) -> Tensor:
        experts = self.experts[_match(self.keys, frozen).argmax(1)]
        shared = self.shared.expand(hidden.shape[0], -1, -1, -1, -1)
        features: Tensor = self.tail(hidden, dict(enumerate([*shared.unbind(1), *experts.unbind(1)])))
        return features


def _match(keys: Tensor, frozen: Tensor) -> Tensor:
    # Not a matrix product, which autocast would take to bf16, where rounding would pick the expert.
    return (functional.normalize(frozen)[:, None] * functional.normalize(keys)).sum(-1)


ADAPTERS: dict[str, type[Adapter]] = {"lora": Lora, "full": Full, "dualprompt": DualPrompt}


def rate_of(config: LearningConfig) -> float:
    """The guard's head follows the adapter. A trained head's rows fall behind a fast one."""
    may_hurry = (config.adapter, config.adapt_blocks, config.method) == ("lora", 1, "guarded")
    return config.adapter_rate or (Lora.one_blocks_rate if may_hurry else ADAPTERS[config.adapter].default_rate)
