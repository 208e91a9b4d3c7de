"""The two baselines that need no server. Each returns a function that measures images a second."""

import copy
from collections.abc import Callable

import torch
from torch.nn import functional

from bench.speed.timing import rate
from streamalign import LearningConfig
from streamalign.adaptation.adapters import DualPrompt
from streamalign.encoder import hardware, vit
from streamalign.encoder.halves import Tail
from streamalign.encoder.load import Encoder


def bare_pass(
    encoder: Encoder, device: torch.device, duration: float, shape: tuple[int, int] | None = None
) -> Callable[[], float]:
    """timm's forward pass in the fastest floating-point type, at whichever batch size is fastest."""
    kind, model = torch.bfloat16 if hardware.has_native_bf16(device) else torch.float32, copy.deepcopy(encoder.build())
    if shape:
        model.set_input_size(img_size=shape)
    model, sides = model.to(device, kind), shape or (encoder.spec.image_size,) * 2

    @torch.inference_mode()
    def measure(count: int, duration: float) -> float:
        images = torch.randn(count, 3, *sides, device=device, dtype=kind)
        model(images)
        return rate(lambda: model(images), count, duration)

    counts = (64, 256) if device.type == "cuda" else (1, 2, 4) if shape else (4, 8, 16)
    best = max(counts, key=lambda count: measure(count, duration / 3))
    return lambda: measure(best, duration)


def research_recipe(encoder: Encoder, device: torch.device, batch: int) -> Callable[[], float]:
    """DualPrompt over the whole encoder in eager fp32: a query pass, then three gradient steps on the batch."""
    model, size = copy.deepcopy(encoder.build()).to(device), encoder.spec.image_size
    # Whole blocks, as research code runs them: the last one is not cut down to its class token.
    blocks = Tail([vit.AttentionBlock(block, class_token_only=False) for block in model.blocks], vit.Pool(model))
    stem, prompts = vit.Stem(model), DualPrompt(blocks, model.num_features, LearningConfig())
    weights = {name: value.to(device).requires_grad_() for name, value in prompts.initial(torch.Generator()).items()}
    head = torch.nn.Linear(model.num_features, 100, device=device)
    optimizer = torch.optim.Adam([*weights.values(), *head.parameters()], prompts.default_rate)
    images, labels = torch.randn(batch, 3, size, size, device=device), torch.randint(100, (batch,), device=device)

    def update() -> None:
        with torch.no_grad():
            query = model(images)
        for _ in range(3):
            optimizer.zero_grad()
            loss = functional.cross_entropy(head(prompts.bind(weights)(stem(images), query)), labels)
            (loss + prompts.penalty(weights, query)).backward()
            optimizer.step()

    return lambda: rate(update, batch, 1)
