"""The commands and their options. Each imports what it needs only when it runs, so that the others start quickly."""

import sys
from pathlib import Path
from typing import Any

import click

from boxsift.cli.families import FAMILIES
from boxsift.cli.terminal import Refusal, complain

_INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="boxsift", prog_name="boxsift")
def boxsift() -> None:
    """Turns an object detector's raw output into final detections."""


@boxsift.command()
@click.option("--output", type=Path, default="boxsift-demo.jpg", show_default=True, metavar="PICTURE")
def demo(output: Path) -> None:
    """Find and draw the objects in a packaged sample."""
    from boxsift.cli.demo import run_demo

    run_demo(output)


@boxsift.command()
@click.argument("model")
@click.argument("photos", metavar="PHOTO...", nargs=-1, required=True, type=Path)
@click.option("--head", required=True, type=click.Choice(list(FAMILIES)), help="The model's family.")
@click.option("--json", "results", type=Path, metavar="FILE", help="Write COCO results here.")
@click.option("--pictures", type=Path, metavar="DIR", help="Write annotated copies here.")
@click.option("--names", type=Path, metavar="FILE", help="Class names, one a line. [default: the model's, or COCO's]")
@click.option("--score-threshold", type=click.FloatRange(0, 1), help="[default: 0.25, or the plugin node's]")
@click.option("--iou-threshold", type=click.FloatRange(0, 1), help="[default: 0.45, or the plugin node's]")
@click.option("--max-detections", type=click.IntRange(1, 10**6), help="For each photo. [default: all, or the node's]")
@click.option("--size", type=click.IntRange(32, 8192), nargs=2, metavar="H W", help="For a model of no fixed size.")
def detect(**arguments: Any) -> None:
    """Run an ONNX model on photos.

    MODEL is a file, or one on Hugging Face as hf://OWNER/REPO/FILE. Each PHOTO is a file or a folder.
    """
    from boxsift.cli.job import run_job

    if not run_job(**arguments):
        sys.exit(1)


@boxsift.command("compile")
@click.option("--arch", "archs", required=True, multiple=True, metavar="sm_90", help="The GPU's; may be repeated.")
def compile_kernels(archs: tuple[str, ...]) -> None:
    """Fill the cache with CUDA kernels. Needs no GPU."""
    from boxsift.cli.machine import fill_cache

    fill_cache(archs)


@boxsift.command()
def info() -> None:
    """Print versions, devices and the cache, for a bug report."""
    from boxsift.cli.machine import describe

    for topic, text in describe().items():
        click.echo(f"{topic:<10}{text}")


def run(arguments: list[str] | None = None) -> None:
    """Runs the command, and turns whatever a user can put right into one line."""
    try:
        boxsift.main(arguments, prog_name="boxsift", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        complain(error.format_message())
        sys.exit(error.exit_code)
    except (Refusal, OSError) as error:
        complain(error)
        sys.exit(1)
    except click.Abort:
        complain("interrupted")
        sys.exit(_INTERRUPTED)
