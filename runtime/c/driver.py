"""The C driver's files: its sources, and a header made from the description of the registers."""

from collections.abc import Iterator
from importlib.resources import files

from blockspike.golden.accelerator import registers
from blockspike.golden.accelerator.instructions import Fault
from blockspike.golden.accelerator.spec import AcceleratorSpec


def sources(*names: str) -> dict[str, str]:
    return {name: files(__package__).joinpath(name).read_text(encoding="utf-8") for name in names}


def driver_files(spec: AcceleratorSpec) -> dict[str, str]:
    registers_header = header("blockspike_registers.h", "\n".join(_register_lines(spec)))
    return registers_header | sources("blockspike.h", "blockspike.c")


def header(name: str, body: str) -> dict[str, str]:
    guard = name.upper().replace(".", "_")
    opening = f"/* Written by blockspike. */\n#ifndef {guard}\n#define {guard}"
    return {name: f"{opening}\n\n{body}\n\n#endif\n"}


def _register_lines(spec: AcceleratorSpec) -> Iterator[str]:
    def define(name: str, value: object) -> str:
        return f"#define BLOCKSPIKE_{name.upper()} {value}"

    yield "/* Offsets are in bytes. A register of over 32 bits is two words, the lower first. */"
    for name, register in registers.REGISTERS.items():
        yield f"\n/* {'Writable' if register.writable else 'Read only'}. {register.meaning} */"
        yield define(f"reg_{name}", f"{register.offset:#04x}u")
        yield define(f"{name}_bits", register.bits)
        if register.alignment > 1:
            yield define(f"{name}_alignment", f"{register.alignment}u")
    yield ""
    yield define("identity", f"{registers.IDENTITY:#010x}u")
    yield define("configuration", f"{spec.configuration:#010x}u")
    yield define("control_start", f"{registers.START}u")
    yield define("status_busy", f"{registers.BUSY}u")
    yield define("status_done", f"{registers.DONE}u")
    yield define("status_fault_shift", registers.FAULT_SHIFT)
    yield ""
    yield from (define(f"fault_{fault.name}", fault.value) for fault in Fault)
