"""How cost grows with classes."""

import functools

import typer

from bench.common import emit, engine_for
from bench.speed import workload
from bench.speed.timing import machine, medians, seconds
from streamalign.model.learn import Learn
from streamalign.model.runner import runner_for


def main(method: str = "guarded", rounds: int = 5) -> None:
    """Milliseconds in process. An update ends with its solve, as when a client waits for each."""
    emit(**machine())
    engine = engine_for(method=method)
    states = {count: workload.mature(engine, count) for count in (100, 10_000)}
    predictors = {count: engine.predictor(engine.solve(state)) for count, state in states.items()}
    runner = runner_for(engine.backbone)

    def predict(size: int, count: int) -> float:
        pixels = workload.pixels(engine, size)
        return min(seconds(lambda: runner.start([pixels], [(predictors[count], slice(None), 5)])()) for _ in range(3))

    def update(size: int, count: int) -> float:
        batch = Learn(workload.pixels(engine, size), workload.labels(size, count))
        return seconds(lambda: engine.solve(engine.apply(states[count], batch, predictors[count])[0]))

    def audit(_: int, count: int) -> float:
        return seconds(lambda: engine.method.revise(states[count]))

    for work, size, turns in (
        (predict, 1, rounds),
        (predict, 8, rounds),
        (update, 1, rounds),
        (update, 64, 3),
        (audit, 0, 1),
    ):
        few, many = medians({str(count): functools.partial(work, size, count) for count in states}, turns).values()
        emit(work=work.__name__, images=size, ms_at_100=1000 * few, ms_at_10000=1000 * many, ratio=many / few)


if __name__ == "__main__":
    typer.run(main)
