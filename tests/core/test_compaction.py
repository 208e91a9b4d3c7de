"""Classes that come and go leave nothing behind."""

import numpy as np
import pytest

from streamalign import Learner, storage
from tests.support import tiny

PROBES = tiny.batch(999, range(6), 12, noise=60)[0]


def churn(learner, rounds):
    """Each round adds three classes, and takes them away in three ways. Some lasting ones come in between."""
    for number in rounds:
        images, labels = tiny.batch(number, range(min(2 + number, 6)), 6)
        passing = [f"{how} {number}" for how in ("deleted", "merged")]
        learner.learn([tiny.png(8, number), tiny.png(1, 500 + number), *images], [*passing, *labels])
        learner.retract(learner.learn([tiny.png(9, number)], [f"retracted {number}"]).version)
        learner.delete(passing[0])
        learner.merge(passing[1], "k1")
    return learner


def answers(learner):
    found = learner.predict(PROBES, top_k=99)
    return [[each.label for each in answer.top] for answer in found], [each.confidence for each in found]


@pytest.mark.parametrize("learning", [{"method": "streamalign"}, {"retract_window": 20}, {"good": ["k0"]}], ids=str)
def test_removed_classes_are_freed_and_no_answer_changes(make_learner, monkeypatch, tmp_path, learning):
    freed = churn(make_learner(**learning), range(7))
    freed.save(tmp_path / "saved")
    with monkeypatch.context() as patch:
        patch.setattr("streamalign.model.compaction._FEWEST", 1000)
        whole = churn(make_learner(**learning), range(7))
    assert (len(whole._state.classes.labels), len(freed._state.classes.labels)) == (6 + 21, 6 + 5)
    assert len(freed._state.ledger.total.means) <= 6 + 5
    assert len(storage.dumps(freed._state)) < len(storage.dumps(whole._state))
    for learner in (freed, Learner.load(tmp_path / "saved", device="cpu")):
        assert [*learner.classes.items()] == [*whole.classes.items()]
        assert answers(learner)[0] == answers(whole)[0]
        assert np.allclose(answers(learner)[1], answers(whole)[1], atol=1e-4)
    for learner in (freed, whole):
        assert learner.learn([tiny.png(1, 900)], ["merged 0"]).new_classes == ()
        assert learner.learn([tiny.png(1, 500)], ["k1"]).skipped == (0,)
    assert freed.classes == whole.classes
