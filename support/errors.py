"""The errors that reach users as one message, without a traceback."""


class BlockspikeError(Exception):
    """A failure whose message names the cause and, where there is one, the remedy."""

    exit_status = 2


class InputError(BlockspikeError, ValueError):
    """A parameter, array or file that cannot be used."""


class ToolError(BlockspikeError, RuntimeError):
    """An outside program that is missing, failed or ran out of time."""


class VerificationError(BlockspikeError):
    """Verilog that disagrees with its golden model."""

    exit_status = 1
