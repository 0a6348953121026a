"""`blockspike ttfs`: everything about spiking networks other than their Verilog."""

import click

from blockspike.scripts.commands import ttfs_device, ttfs_energy, ttfs_eval, ttfs_train

command = click.Group(
    help="Fit devices; train, evaluate and cost spiking networks.",
    commands=[
        ttfs_device.device,
        ttfs_device.fit,
        ttfs_train.tune,
        ttfs_train.train,
        ttfs_eval.evaluate,
        ttfs_eval.variation,
        ttfs_eval.export,
        ttfs_energy.command,
    ],
)
