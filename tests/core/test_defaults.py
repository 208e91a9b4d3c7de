"""The default encoder with the default settings, on the handwritten digits that scikit-learn ships."""

import re
import subprocess
import sys

import numpy as np
from sklearn.datasets import load_digits

from streamalign import Learner


def test_the_defaults_keep_their_accuracy_on_real_images():
    digits = load_digits()
    images = [(255 - np.pad(ink, 2) * 255 / 16).astype(np.uint8) for ink in digits.images]
    labels = [*map(str, digits.target)]
    learner = Learner(device="cpu")
    for start in range(0, 200, 50):
        learner.learn(images[start : start + 50], labels[start : start + 50])
    answers = learner.predict(images[-200:])  # other writers
    accuracy = np.mean([answer.label == label for answer, label in zip(answers, labels[-200:], strict=True)])
    assert accuracy >= 0.81  # 0.835 with an int8 trunk
    assert abs(np.mean([answer.confidence for answer in answers]) - accuracy) < 0.12


def test_the_demo_learns_new_digits_and_keeps_the_old(tmp_path):
    command = [sys.executable, "-m", "streamalign_cli", "demo"]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    [last] = [line for line in done.stdout.splitlines() if "after digits 5-9" in line]
    old, new, _ = map(float, re.findall(r"([\d.]+)%", last))
    assert min(old, new) >= 84
    assert not [*tmp_path.glob("streamalign*")]
