from streamalign.model.changes import KINDS
from tests.support import machine


def test_any_order_of_changes_reruns_restarts_and_relearning_gives_the_expected_samples(bundle_dir, redis_server):
    done = machine.run(bundle_dir, redis_server, steps=300)
    assert {kind.split()[0] for kind in +done} >= {
        *KINDS,
        "kill",
        "stop",
        "new",
        "rebuild",
        "create",
        "retry",
        "withheld",
    }
