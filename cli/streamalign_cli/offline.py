"""Commands that need no server: `prep` and `eval`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamalign_cli import terminal
from streamalign_cli.options import BundleDir, Config, Device, Json, Method
from streamalign_cli.reading import Data, DryRun, show_understood, with_reading

if TYPE_CHECKING:
    from streamalign_data import Reading

commands = typer.Typer()


@commands.command()
def prep(
    images: Annotated[Path, typer.Argument(help="A folder of images; no labels are needed.")],
    out: Annotated[Path, typer.Option(help="The bundle to write.")],
    backbone: Annotated[
        str | None, typer.Option(help="A timm name, hub name or folder. [default: facebook/dinov2-small]")
    ] = None,
    image_size: Annotated[int | None, typer.Option(help="[default: 168 for the default backbone]")] = None,
    meta_epochs: Annotated[int | None, typer.Option(help="0 computes only the prior. [default: 3]")] = None,
    clusters: Annotated[int | None, typer.Option(help="Pseudo-classes. [default: 200]")] = None,
    strategy: Annotated[str | None, typer.Option(help="meta, joint or sequential. [default: meta]")] = None,
    device: Device = "auto",
    config: Config = None,
) -> None:
    """Refine an encoder on unlabeled images, and write a bundle."""
    from streamalign.encoder.hardware import tune_process
    from streamalign_cli.config import ConfigFile
    from streamalign_client import find_images
    from streamalign_prep import prepare

    flags = {"image_size": image_size, "meta_epochs": meta_epochs, "clusters": clusters, "strategy": strategy}
    settings = ConfigFile(config).prep(backbone=backbone, **flags)
    tune_process()
    with terminal.Bars() as bars:
        bundle = prepare(
            find_images(images), out, settings, device=device, on_progress=lambda *at: bars.show("prep", *at)
        )
    if os.environ.get("RANK", "0") == "0":
        terminal.say(f"Wrote the bundle {bundle.manifest.id} to {out}")


@commands.command("eval")
@with_reading
def evaluate(
    data: Data,
    reading: "Reading",
    bundle: BundleDir = None,
    order: Annotated[
        str | None, typer.Option(help="si-blurry, sorted or shuffled. [default: si-blurry; shuffled with --good]")
    ] = None,
    method: Method = None,
    good: Annotated[
        list[str] | None, typer.Option(help="A class of sound parts, which makes this an inspection model.")
    ] = None,
    seeds: Annotated[str, typer.Option(help="One run for each, as in 1,2,3.")] = "1",
    batch_size: Annotated[int, typer.Option(min=1)] = 64,
    plot: Annotated[Path | None, typer.Option(help="Draw the figures over time to this PNG or SVG file.")] = None,
    cache_dir: Annotated[Path | None, typer.Option(help="For encoded images. [default: ~/.cache/streamalign]")] = None,
    device: Device = "auto",
    config: Config = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Replay labeled images as a stream, and score the learner."""
    from streamalign_data import DataSet

    if dry_run:
        found = DataSet(data, replace(reading, good=good or ()))
        show_understood(found, found.to_teach(), json, found.held_out())
        return

    from streamalign_cli import evaluation
    from streamalign_cli.config import ConfigFile

    learning, numbers = ConfigFile(config).learning(method=method, good=good or None), evaluation.parse_seeds(seeds)
    splits = evaluation.read_splits(data, replace(reading, good=learning.get("good", ())))
    result = evaluation.Job(splits, bundle, order, numbers, batch_size, plot, cache_dir, device).run(learning)
    if json:
        terminal.say_json(result)
    else:
        evaluation.show(result)
    if plot:
        evaluation.draw(result, plot)
