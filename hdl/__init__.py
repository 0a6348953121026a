"""Amaranth units, the catalogue and the Verilog emitter.

Each unit is a component that takes its spec, as in `Dot(DotSpec(format="bbfp4_2"))`.
"""

from blockspike.support.lazy import lazy_names

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "hdl.linear.encoder": "Encoder EncoderSpec",
        "hdl.linear.mac": "Mac MacSpec Int8Mac Int8MacSpec Fp16Mac Fp16MacSpec",
        "hdl.linear.dot_core": "DotCore DotCoreSpec",
        "hdl.linear.dot": "Dot DotSpec",
        "hdl.linear.array": "Array ArraySpec",
        "hdl.baselines.pes": "OliveDecoder OliveDecoderSpec OliveMac OliveMacSpec OltronMac "
        "OltronMacSpec",
        "hdl.nonlinear.nonlinear": "Nonlinear NonlinearSpec",
        "hdl.vector.vector": "Vector VectorSpec",
        "hdl.accelerator.accelerator": "Accelerator AcceleratorSpec",
        "hdl.ttfs.neuron": "TtfsNeuron NeuronSpec",
        "hdl.ttfs.layer": "TtfsLayer LayerSpec",
    },
)
