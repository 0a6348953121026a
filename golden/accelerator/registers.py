"""The control registers. The RTL, the benches, the C header and the manual all come from here."""

from dataclasses import dataclass

from blockspike.golden.accelerator.spec import ADDRESS_BITS

#: "BSP" and the version of the registers and instructions.
IDENTITY = 0x42535001
REGISTER_ADDRESS_BITS = 8
#: The memory window begins on such a boundary, so that bursts keep to AXI's.
BASE_ALIGNMENT = 4096
#: Its size, the start of its writable part and the tables' address are multiples of this.
WINDOW_ALIGNMENT = 128

START = 1
BUSY, DONE, FAULT_SHIFT = 1, 2, 4


@dataclass(frozen=True)
class Register:
    """A register of more than 32 bits is two words, the lower first."""

    name: str
    offset: int
    bits: int
    writable: bool
    meaning: str
    #: Its value is a multiple of this; lower bits read as zero.
    alignment: int = 1

    @property
    def words(self) -> range:
        """The byte offset of each of its words."""
        return range(self.offset, self.offset + -(-self.bits // 32) * 4, 4)


_OFFSET = ADDRESS_BITS + 1
REGISTERS = {
    register.name: register
    for register in (
        Register("identity", 0x00, 32, False, f"Always {IDENTITY:#010x}."),
        Register("configuration", 0x04, 32, False, "A digest of the chip's parameters."),
        Register("control", 0x08, 1, True, "Write 1 to start. Ignored while busy; reads as 0."),
        Register(
            "status",
            0x0C,
            7,
            True,
            "Bit 0: busy. Bit 1: done, cleared by writing 1 to it or by a start. Bits 6:4: fault.",
        ),
        Register("instruction", 0x10, 24, False, "The index of the record that caused the fault."),
        Register("interrupt_enable", 0x14, 1, True, "`irq` is this bit and done."),
        Register("base", 0x18, 64, True, "The bus address of the memory window.", BASE_ALIGNMENT),
        Register("size", 0x20, _OFFSET, True, "The window's size in bytes.", WINDOW_ALIGNMENT),
        Register(
            "writable", 0x28, _OFFSET, True, "Writes are allowed from here on.", WINDOW_ALIGNMENT
        ),
        Register("program", 0x30, ADDRESS_BITS, True, "Where record 0 is.", 64),
        Register("tables", 0x38, ADDRESS_BITS, True, "Where loaded tables are.", WINDOW_ALIGNMENT),
        Register("busy_cycles", 0x40, 48, False, "Cycles of the latest run."),
        Register("array_cycles", 0x48, 48, False, "Those in which the array took a row."),
        Register("beats_in", 0x50, 48, False, "Beats that it read from the bus."),
        Register("beats_out", 0x58, 48, False, "Beats that it wrote."),
    )
}
COUNTERS = ("busy_cycles", "array_cycles", "beats_in", "beats_out")


def register_writes(**values: int) -> list[tuple[int, int]]:
    """The offsets and words that give registers these values, in order."""
    return [
        (offset, value >> 32 * index & 0xFFFFFFFF)
        for name, value in values.items()
        for index, offset in enumerate(REGISTERS[name].words)
    ]


def start_writes(base: int, pointers: dict[str, int]) -> list[tuple[int, int]]:
    """Those that start a job, given its `registers()`, and end it with an interrupt."""
    return register_writes(base=base, **pointers, interrupt_enable=1, control=START)
