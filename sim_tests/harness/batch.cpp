// Feeds whole files of beats through a Verilated unit. batch.py writes streams.h and the files.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <random>
#include <string>
#include <vector>

#include "Vunit.h"

enum Role { INPUT, SETUP, OUTPUT, REQUEST, RESPONSE };
struct Port { void *bits; size_t bytes; };

struct Stream {
    std::string name;
    Role role;
    uint8_t *valid, *ready;
    std::vector<Port> ports;
    FILE *file = nullptr;
    uint64_t wanted = 0, moved = 0, stalls = 0;
    bool offering = false;
    // A response stream's outstanding reads: the cycle each is due, and its address.
    std::deque<std::pair<uint64_t, uint64_t>> reads;

    bool is_input() const { return role != OUTPUT && role != REQUEST; }
    void load() {
        for (auto &port : ports)
            if (fread(port.bits, port.bytes, 1, file) != 1) {
                printf("error: read past the end of %s\n", name.c_str());
                exit(1);
            }
    }
    void seek(uint64_t row) {
        size_t bytes = 0;
        for (auto &port : ports) bytes += port.bytes;
        fseek(file, row * bytes, SEEK_SET);
    }
};

// Arguments: least and most memory delay, seed, patience, then each stream's beat count.
int main(int, char **argv) {
    auto number = [&] { return strtoull(*++argv, nullptr, 10); };
    const uint64_t least = number(), most = number(), seed = number(), patience = number();
    std::mt19937_64 random(seed);
    Vunit unit;
    uint8_t high = 1, unused = 0;
#include "streams.h"  // clk, rst and streams; a request stream comes just before its response
    for (auto &stream : streams) {
        stream.wanted = number();
        stream.file = fopen((stream.name + ".bin").c_str(), stream.is_input() ? "rb" : "wb");
        if (stream.valid != &high) *(stream.is_input() ? stream.valid : stream.ready) = !stream.is_input();
    }
    rst = 1;
    for (int level : {0, 1}) { clk = level; unit.eval(); }
    rst = 0;

    uint64_t cycle = 0;
    for (uint64_t quiet = 0;; cycle++, quiet++) {
        bool done = true, set_up = true;
        for (auto &stream : streams) {
            done &= stream.moved >= stream.wanted;
            set_up &= stream.role != SETUP || stream.moved == stream.wanted;
        }
        if (done) break;
        if (quiet > patience) {
            printf("error: no beat moved for %llu cycles: the unit hangs\n", (unsigned long long)patience);
            return 1;
        }
        for (auto &stream : streams) {
            if (!stream.is_input() || stream.offering) continue;
            if (stream.role != RESPONSE) {
                stream.offering = stream.moved < stream.wanted && (set_up || stream.role == SETUP);
            } else if (!stream.reads.empty() && stream.reads.front().first <= cycle) {
                stream.offering = true;
                stream.seek(stream.reads.front().second);
                stream.reads.pop_front();
            }
            if (stream.offering) stream.load();
            if (stream.valid != &high) *stream.valid = stream.offering;
        }
        clk = 0;
        unit.eval();
        for (auto &stream : streams) {
            stream.stalls += *stream.valid && !*stream.ready;
            if (!*stream.valid || !*stream.ready) continue;
            stream.moved++;
            stream.offering = false;
            quiet = 0;
            if (stream.role == OUTPUT)
                for (auto &port : stream.ports) fwrite(port.bits, port.bytes, 1, stream.file);
            if (stream.role == REQUEST) {
                uint64_t address = 0;
                memcpy(&address, stream.ports[0].bits, stream.ports[0].bytes);
                (&stream)[1].reads.emplace_back(cycle + least + random() % (most - least + 1), address);
            }
        }
        clk = 1;
        unit.eval();
    }
    printf("%llu", (unsigned long long)cycle);
    for (auto &stream : streams) {
        printf(" %llu %llu", (unsigned long long)stream.moved, (unsigned long long)stream.stalls);
        if (fclose(stream.file)) return 1;
    }
}
