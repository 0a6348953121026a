"""A generator of verified RTL for low-bit transformer inference."""

from blockspike.support.lazy import lazy_names

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "support.errors": "InputError ToolError VerificationError",
        "golden.formats": "Format",
        "golden.tensor": "BlockTensor quantize",
        "golden.packing": "pack unpack to_hex from_hex",
        "golden.store": "save_tensors load_tensors open_tensors",
        "golden.accelerator.spec": "AcceleratorSpec",
        "runtime.driver": "Driver Layer",
        "runtime.backends": "GoldenBackend",
        "runtime.chains": "LayerShape",
        "runtime.cycles": "chain_cost",
        "runtime.decoder.cost": "decoder_cost model_cost",
        "runtime.decoder.shape": "ModelShape",
        "models.chip_shapes": "model_shape",
        "models.generation": "generate",
        "explore.plan.run": "plan",
        "explore.plan.report": "write_plan",
        "explore.sweep.run": "sweep",
        "explore.sweep.report": "write_sweep",
        "explore.sweep.overlap": "select_overlap",
        "sim_tests.harness.accelerator": "RtlBackend",
    },
)
