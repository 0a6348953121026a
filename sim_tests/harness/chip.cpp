// The Verilated accelerator with a memory behind its AXI4 master, and a host on its registers.
//
// The memory answers in order, a beat a cycle, `latency` cycles after a read's address or a write's
// last beat. A read takes its data at once and a write lands only with its response, so a program
// that does not wait for a write fails.
#include <cstdint>
#include <cstring>
#include <deque>
#include <random>

#include "Vunit.h"
#include "bus.h"  // BUS_BYTES

namespace {

constexpr size_t BUS = BUS_BYTES;
constexpr uint8_t SLAVE_ERROR = 2;

struct Burst { uint64_t due, address; unsigned beats, id; };
struct Beat { uint8_t data[BUS], strobes[(BUS + 7) / 8]; bool last; };

}  // namespace

struct Chip {
    VerilatedContext context;
    Vunit unit{&context};
    uint8_t *memory = nullptr;
    uint64_t base = 0, size = 0, latency = 1, stalls = 0, broken_from = 0, broken_to = 0, cycle = 0;
    const char *violation = nullptr;
    std::mt19937_64 random;
    // Reads to answer; writes that await their beats; writes that await their response.
    std::deque<Burst> reads, announced, landing;
    std::deque<Beat> fetched, beats;
    size_t claimed = 0;

    bool lucky() { return !stalls || random() % 100 >= stalls; }
    bool broken(uint64_t at) const { return at < broken_to && at + BUS > broken_from; }

    Burst accept(uint64_t address, unsigned length, unsigned id) {
        Burst burst{cycle + latency, address - base, length + 1, id};
        uint64_t bytes = burst.beats * BUS;
        if (address % 4096 + bytes > 4096) violation = "a burst crossed a 4 KB boundary";
        if (burst.address % BUS || burst.address >= size || burst.address + bytes > size) {
            violation = "a burst left the memory window";
            burst.address = 0;
        }
        return burst;
    }

    void offer_read() {
        unit.m_axi_rvalid = !reads.empty() && reads.front().due <= cycle && lucky();
        if (!unit.m_axi_rvalid) return;
        Burst &burst = reads.front();
        memcpy(&unit.m_axi_rdata, fetched.front().data, BUS);
        fetched.pop_front();
        unit.m_axi_rid = burst.id;
        unit.m_axi_rresp = broken(burst.address) ? SLAVE_ERROR : 0;
        unit.m_axi_rlast = !--burst.beats;
        burst.address += BUS;
        if (!burst.beats) reads.pop_front();
    }

    void offer_response() {
        unit.m_axi_bvalid = !landing.empty() && landing.front().due <= cycle && lucky();
        if (!unit.m_axi_bvalid) return;
        Burst burst = landing.front();
        landing.pop_front();
        unit.m_axi_bid = burst.id;
        unit.m_axi_bresp = 0;
        for (claimed -= burst.beats; burst.beats--; burst.address += BUS, beats.pop_front()) {
            const Beat &beat = beats.front();
            if (beat.last != !burst.beats) violation = "wlast did not end its burst";
            if (broken(burst.address)) unit.m_axi_bresp = SLAVE_ERROR;
            for (size_t k = 0; k < BUS && !violation; k++)
                if (beat.strobes[k / 8] >> k % 8 & 1) memory[burst.address + k] = beat.data[k];
        }
    }

    // No output depends on an input, so the handshakes are known before the clock's edge.
    void tick() {
        const bool read = unit.m_axi_rvalid && unit.m_axi_rready;
        const bool answered = unit.m_axi_bvalid && unit.m_axi_bready;
        if (unit.m_axi_arvalid && unit.m_axi_arready) {
            reads.push_back(accept(unit.m_axi_araddr, unit.m_axi_arlen, unit.m_axi_arid));
            for (unsigned k = 0; k < reads.back().beats; k++) {
                Beat &beat = fetched.emplace_back();
                if (!violation) memcpy(beat.data, memory + reads.back().address + k * BUS, BUS);
            }
        }
        if (unit.m_axi_awvalid && unit.m_axi_awready)
            announced.push_back(accept(unit.m_axi_awaddr, unit.m_axi_awlen, unit.m_axi_awid));
        if (unit.m_axi_wvalid && unit.m_axi_wready) {
            Beat &beat = beats.emplace_back();
            memcpy(beat.data, &unit.m_axi_wdata, BUS);
            memcpy(beat.strobes, &unit.m_axi_wstrb, sizeof beat.strobes);
            beat.last = unit.m_axi_wlast;
        }
        if (!announced.empty() && beats.size() - claimed >= announced.front().beats) {
            claimed += announced.front().beats;
            landing.push_back(announced.front());
            landing.back().due = cycle + latency;
            announced.pop_front();
        }
        for (int level : {0, 1}) { unit.clk = level; unit.eval(); }
        cycle++;
        if (read || !unit.m_axi_rvalid) offer_read();
        if (answered || !unit.m_axi_bvalid) offer_response();
        unit.m_axi_arready = lucky();
        unit.m_axi_awready = lucky();
        unit.m_axi_wready = lucky();
    }
};

extern "C" {

// A chip just out of reset. Each channel stalls in `stalls` percent of its cycles.
Chip *chip_create(uint64_t latency, uint64_t stalls, uint64_t seed) {
    Chip *chip = new Chip;
    chip->latency = latency;
    chip->stalls = stalls;
    chip->random.seed(seed);
    Vunit &unit = chip->unit;
    unit.s_axil_arvalid = unit.s_axil_awvalid = unit.s_axil_wvalid = 0;
    unit.m_axi_rvalid = unit.m_axi_bvalid = unit.m_axi_arready = unit.m_axi_awready = 0;
    unit.m_axi_wready = 0;
    unit.s_axil_rready = unit.s_axil_bready = unit.rst = 1;
    chip->tick();
    unit.rst = 0;
    return chip;
}

void chip_destroy(Chip *chip) { delete chip; }

// Puts `size` bytes at bus address `base`. Those from `broken_from` to `broken_to` give errors.
void chip_attach(Chip *chip, uint8_t *memory, uint64_t base, uint64_t size, uint64_t broken_from,
                 uint64_t broken_to) {
    chip->memory = memory;
    chip->base = base;
    chip->size = size;
    chip->broken_from = broken_from;
    chip->broken_to = broken_to;
}

void chip_write(Chip *chip, uint32_t offset, uint32_t value) {
    Vunit &unit = chip->unit;
    unit.s_axil_awaddr = offset;
    unit.s_axil_wdata = value;
    unit.s_axil_wstrb = 15;
    unit.s_axil_awvalid = unit.s_axil_wvalid = 1;
    for (bool answered = false; !answered;) {
        const bool address = unit.s_axil_awready, data = unit.s_axil_wready;
        answered = unit.s_axil_bvalid;
        chip->tick();
        unit.s_axil_awvalid &= !address;
        unit.s_axil_wvalid &= !data;
    }
}

uint32_t chip_read(Chip *chip, uint32_t offset) {
    Vunit &unit = chip->unit;
    unit.s_axil_araddr = offset;
    for (unit.s_axil_arvalid = 1; !unit.s_axil_rvalid;) {
        const bool taken = unit.s_axil_arready;
        chip->tick();
        unit.s_axil_arvalid &= !taken;
    }
    const uint32_t value = unit.s_axil_rdata;
    chip->tick();
    return value;
}

// Runs until the interrupt, or for `cycles`. Returns whether it came.
int chip_wait(Chip *chip, uint64_t cycles) {
    while (cycles-- && !chip->unit.irq) chip->tick();
    const bool open = !chip->reads.empty() || !chip->announced.empty() || !chip->beats.empty();
    if (chip->unit.irq && open) chip->violation = "a run ended with a burst still open";
    return chip->unit.irq;
}

// The first rule of the bus that the chip broke, or null.
const char *chip_violation(Chip *chip) { return chip->violation; }
}
