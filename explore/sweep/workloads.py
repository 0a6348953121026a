"""Each unit's workload, until its catalogue entry holds it."""

from blockspike.golden.linear import workloads
from blockspike.golden.nonlinear.workload import WORKLOAD

WORKLOADS = {
    "encoder": workloads.ENCODER,
    "mac": workloads.MAC,
    "dot_core": workloads.DOT_CORE,
    "dot": workloads.DOT,
    "array": workloads.ARRAY,
    "int8_mac": workloads.MAC,
    "fp16_mac": workloads.FP16_MAC,
    "nonlinear": WORKLOAD,
}
