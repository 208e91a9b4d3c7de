"""`serve` and `demo`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from streamalign_cli.options import BundleDir, Config

commands = typer.Typer()


@commands.command()
def serve(
    bundle: BundleDir = None,
    data_dir: Annotated[Path | None, typer.Option(help="Where the model lives. [default: streamalign-data]")] = None,
    host: Annotated[str | None, typer.Option(help="[default: 127.0.0.1]")] = None,
    port: Annotated[int | None, typer.Option(help="[default: 8000]")] = None,
    redis_url: Annotated[str | None, typer.Option(help="[default: a Redis of its own in the data directory]")] = None,
    name: Annotated[
        str | None, typer.Option(help="The default model's name, and the server's in Redis. [default: default]")
    ] = None,
    role: Annotated[str | None, typer.Option(help="all, api or learner. [default: all]")] = None,
    method: Annotated[
        str | None, typer.Option(envvar="STREAMALIGN_METHOD", help="guarded, streamalign or memory. [default: guarded]")
    ] = None,
    good: Annotated[
        list[str] | None, typer.Option(help="A class of sound parts, which makes this an inspection model.")
    ] = None,
    image_size: Annotated[
        int | None,
        typer.Option(help="The side of a square with as many pixels as the model sees. [default: the bundle's]"),
    ] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N. [default: auto]")] = None,
    workers: Annotated[
        int | None, typer.Option(help="Processes for HTTP and decoding. [default: by cores and device]")
    ] = None,
    archive: Annotated[
        bool | None, typer.Option(help="Keep each learned file, to show and to relearn. [default: on for new models]")
    ] = None,
    image_store: Annotated[
        str | None, typer.Option(help="A folder or URL for images, which all roles share. [default: none]")
    ] = None,
    thumbnails: Annotated[
        bool | None, typer.Option(help="With --no-archive, still keep a small picture of each sample.")
    ] = None,
    from_export: Annotated[Path | None, typer.Option(help="Start a new data directory from this export.")] = None,
    new_log: Annotated[
        bool, typer.Option("--new-log", help="Go on from the last checkpoint if the log is lost.")
    ] = False,
    allow_no_keys: Annotated[
        bool, typer.Option("--allow-no-keys", help="Without keys, serve other accounts and hosts too.")
    ] = False,
    config: Config = None,
) -> None:
    """Run the service. Each flag is also a STREAMALIGN_* variable."""
    from streamalign_cli.config import ConfigFile
    from streamalign_server.main import serve as run

    file = ConfigFile(config)
    settings = file.server(
        bundle=bundle,
        data_dir=data_dir,
        host=host,
        port=port,
        redis_url=redis_url,
        name=name,
        role=role,
        device=device,
        workers=workers,
        archive=archive,
        image_store=image_store,
        thumbnails=thumbnails,
        from_export=from_export,
        new_log=new_log or None,
        allow_no_keys=allow_no_keys or None,
    )
    logging.getLogger().handlers[0].setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    run(settings, file.learning(method=method, good=good or None, image_size=image_size))


@commands.command()
def demo(port: Annotated[int, typer.Option(help="Another is taken if this one is busy.")] = 8000) -> None:
    """Teach a fresh server handwritten digits, with new classes mid-stream."""
    from streamalign_cli.demo import run

    run(port)
