"""MetaPrep: refine a pretrained encoder on unlabeled images and record its feature geometry."""

from streamalign_prep.config import PrepConfig
from streamalign_prep.run import prepare

__all__ = ["PrepConfig", "prepare"]
