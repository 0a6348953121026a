"""The `blockspike` command. It loads a subcommand only when asked, to start quickly."""

import signal
import sys
from importlib import import_module

import click

from blockspike.support.errors import BlockspikeError

_COMMANDS = {
    "list": "List the units and number formats.",
    "verilog": "Write a unit's Verilog and manifest.",
    "verify": "Check a unit's Verilog against its golden model.",
    "area": "Report a unit's area and delay.",
    "export": "Write a core with its testbench, constraints and data sheet.",
    "run": "Run an operation on .npy arrays, in the model or the Verilog.",
    "perplexity": "Measure what a format does to a language model.",
    "generate": "Continue a prompt with a language model on the accelerator.",
    "sweep": "Compare formats and units, and write a report.",
    "plan": "Find the accelerator to build for a model and a budget.",
    "select-overlap": "Choose BBFP's overlap from perplexity and area.",
    "ttfs": "Fit devices; train, evaluate and cost spiking networks.",
    "bench": "Measure the figures in the docs again.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return import_module(f"blockspike.scripts.commands.{cmd_name.replace('-', '_')}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BlockspikeError as error:
            message, status = str(error), error.exit_status
        except BrokenPipeError:
            raise
        except OSError as error:
            message, status = (
                f"{error.filename}: {error.strerror}" if error.filename else str(error),
                2,
            )
        except MemoryError:
            message, status = "out of memory; use a smaller input or design", 2
        except KeyboardInterrupt:
            message, status = "interrupted", 130
        click.echo(f"Error: {message}", err=True)
        ctx.exit(status)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="blockspike")
def cli() -> None:
    """Generate, verify and cost hardware for low-bit transformer inference."""


def main() -> None:
    # Leave by an exception, so that child processes and scratch files are cleaned up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    cli(prog_name="blockspike")
