"""Judges held images by the model as it stands. Only their features and colours are held, so the adapter has no say."""

from dataclasses import replace

import torch

from streamalign.encoder.encoded import Encoded
from streamalign.memory.ledger import Page
from streamalign.memory.review import MOST_LEARNED, Pool
from streamalign.model.predictor import Prediction, Predictor

_CANDIDATES = 3


def reviewed(served: Predictor, encoded: Encoded) -> tuple[Pool, list[Prediction]]:
    solution = replace(served.solution.only("memory", "neighbours", "colour", "text"), inspection=None)
    predictor = Predictor(solution, served.backbone, served.views, served.config)
    scores = {name: each.cpu() for name, each in predictor.scores(encoded).items()}
    answers = predictor.answers(predictor.best(scores, _CANDIDATES))
    learned, colours = encoded.features[:0], None
    if solution.pages:
        rows = Page.join(solution.pages)
        learned = rows.features[-MOST_LEARNED:]
        if solution.weights.get("colour") and encoded.colours is not None:
            colours = torch.cat([encoded.colours, rows.colours[-MOST_LEARNED:]])
    unknown = torch.tensor([each.unknown for each in answers])
    return Pool.of(solution.memory.plda, scores, unknown, learned, colours), answers
