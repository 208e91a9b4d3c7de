"""`onnx`: a model for machines without this package."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from streamalign_cli import terminal

commands = typer.Typer()


@commands.command()
def onnx(
    export: Annotated[Path, typer.Argument(help="A file from `snapshots export` or `Learner.save`.")],
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    int8: Annotated[
        bool | None,
        typer.Option(help="Round the frozen part to 8 bits, at half the size. By default, as the server did."),
    ] = None,
) -> None:
    """Write a model as one ONNX file."""
    from streamalign.errors import ConfigError

    if not all(find_spec(package) for package in ("onnx", "onnxruntime", "onnxscript")):
        raise ConfigError("this command needs the `onnx` extra; install it with: pip install '.[onnx]'")
    if out.is_dir() or not out.parent.is_dir() or out.resolve() == export.resolve():
        raise ConfigError(f"--out is {out}; give a file other than the export, in a folder that exists")

    from streamalign.edge.write import write_onnx
    from streamalign.export import Export

    metadata = write_onnx(Export.read(export), out, int8)
    terminal.say(
        f"Wrote version {metadata['version']} to {out} ({metadata['precision']}, {out.stat().st_size / 1e6:.1f} MB)"
    )
