/* The board for the Verilated chip of chip.cpp. Replace this file to run on hardware. */
#include <stdlib.h>

#include "blockspike.h"

enum { LATENCY = 100, BASE = 0x40000000 };

void *chip_create(uint64_t latency, uint64_t stalls, uint64_t seed);
void chip_attach(void *chip, uint8_t *memory, uint64_t base, uint64_t size, uint64_t broken_from,
                 uint64_t broken_to);
uint32_t chip_read(void *chip, uint32_t offset);
void chip_write(void *chip, uint32_t offset, uint32_t value);

int board_open(struct blockspike_chip *chip, uint64_t size) {
    uint8_t *window = calloc(size, 1);
    if (!window) return 1;
    *chip = (struct blockspike_chip){
        chip_read, chip_write, chip_create(LATENCY, 0, 1), window, BASE, size,
    };
    chip_attach(chip->device, window, BASE, size, 0, 0);
    return 0;
}
