"""Port names, and the bits on a port."""

import numpy as np
import pytest
from amaranth.lib import wiring

from blockspike.hdl.ports import describe_ports
from blockspike.hdl.repeats import unelaborated
from blockspike.hdl.streams import beats
from blockspike.sim_tests.harness.wires import Port, plain_ports, streams_of


def test_axi_channels_and_plain_ports():
    bus = wiring.Signature({"w": wiring.Out(beats(data=32))})
    members = {"m_axi_ar": wiring.Out(beats(addr=32)), "s_axil": wiring.In(bus)}
    component = unelaborated(wiring.Component(members | {"irq": wiring.Out(1)}))
    ports = describe_ports(component)
    axi = "m_axi_araddr m_axi_arvalid m_axi_arready s_axil_wdata s_axil_wvalid s_axil_wready"
    assert list(ports) == ["clk", "rst", *axi.split(), "irq"]
    assert list(streams_of({"ports": ports})) == ["m_axi_ar", "s_axil_w"]
    assert plain_ports({"ports": ports}, "output") == ["irq"]


@pytest.mark.parametrize("bits", [63, 64, 72])
def test_wide_values_cross_a_port_whole(bits):
    low, high = -(1 << bits - 1), (1 << bits - 1) - 1
    values = np.array([[low, high], [-1, 5]], object)
    port = Port("sums", 2 * bits, 2, signed=True)
    assert port.words(values) == [-low | high << bits, (6 << bits) - 1]
    assert port.unpack(port.pack(values)).tolist() == values.tolist()
    assert Port("sum", bits, None, signed=False).from_word(-low) == -low
