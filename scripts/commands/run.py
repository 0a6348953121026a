import click

from blockspike.scripts.commands import run_linear, run_nonlinear

command = click.Group(
    help="Run an operation on .npy arrays, in the golden model or in the emitted Verilog.",
    commands=[*run_linear.COMMANDS, *run_nonlinear.COMMANDS],
    subcommand_metavar="OP [OPTIONS]",
)
