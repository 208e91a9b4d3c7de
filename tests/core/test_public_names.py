"""Programs are written against these. A name may be added, and never removed."""

import streamalign
import streamalign_client
import streamalign_prep

PUBLIC = {
    streamalign: """Bundle Candidate ConfigError Dispute Encoded InputError Learner LearningConfig NoClassesError
        Prediction RefusedError Report StorageError StreamAlignError UpdateError""",
    streamalign_prep: "PrepConfig prepare",
    streamalign_client: """AsyncClient Candidate ClassInfo Client ClientError Comparison Count Dispute Drift Event
        Example Gap HeldImage Item ItemError KeptPrediction KeptPredictions
        Model ModelInfo Prediction Predictions ReadError Region ReviewGroup Sample Samples ServerError Snapshot
        Standing UnreachableError Update find_images read_labeled""",
}


def test_the_public_names():
    for package, names in PUBLIC.items():
        assert package.__all__ == names.split()
        assert all(hasattr(package, name) for name in package.__all__)
