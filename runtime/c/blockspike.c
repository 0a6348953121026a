#include "blockspike.h"

/* The fences keep accesses to the window on their own side of a register's. */
#ifdef __GNUC__
#define FENCE() __sync_synchronize()
#else
#define FENCE()
#endif

uint32_t blockspike_mapped_read(void *device, uint32_t offset) {
    const uint32_t value = ((volatile uint32_t *)device)[offset / 4];
    FENCE();
    return value;
}

void blockspike_mapped_write(void *device, uint32_t offset, uint32_t value) {
    FENCE();
    ((volatile uint32_t *)device)[offset / 4] = value;
}

static void write_wide(const struct blockspike_chip *chip, uint32_t offset, uint64_t value) {
    chip->write(chip->device, offset, (uint32_t)value);
    chip->write(chip->device, offset + 4, (uint32_t)(value >> 32));
}

int blockspike_start(const struct blockspike_chip *chip, uint64_t program, uint64_t writable) {
    if (chip->read(chip->device, BLOCKSPIKE_REG_IDENTITY) != BLOCKSPIKE_IDENTITY ||
        chip->read(chip->device, BLOCKSPIKE_REG_CONFIGURATION) != BLOCKSPIKE_CONFIGURATION)
        return BLOCKSPIKE_WRONG_CHIP;
    if (chip->base % BLOCKSPIKE_BASE_ALIGNMENT || chip->size % BLOCKSPIKE_SIZE_ALIGNMENT ||
        chip->size >> BLOCKSPIKE_SIZE_BITS)
        return BLOCKSPIKE_BAD_WINDOW;
    if (program % BLOCKSPIKE_PROGRAM_ALIGNMENT || writable % BLOCKSPIKE_WRITABLE_ALIGNMENT ||
        program >= chip->size || writable > chip->size)
        return BLOCKSPIKE_BAD_ARGUMENT;
    if (chip->read(chip->device, BLOCKSPIKE_REG_STATUS) & BLOCKSPIKE_STATUS_BUSY)
        return BLOCKSPIKE_BUSY;
    write_wide(chip, BLOCKSPIKE_REG_BASE, chip->base);
    write_wide(chip, BLOCKSPIKE_REG_SIZE, chip->size);
    write_wide(chip, BLOCKSPIKE_REG_WRITABLE, writable);
    write_wide(chip, BLOCKSPIKE_REG_PROGRAM, program);
    write_wide(chip, BLOCKSPIKE_REG_TABLES, 0); /* loaded tables begin the window */
    chip->write(chip->device, BLOCKSPIKE_REG_CONTROL, BLOCKSPIKE_CONTROL_START);
    return 0;
}

int blockspike_wait(const struct blockspike_chip *chip) {
    uint32_t status;
    do status = chip->read(chip->device, BLOCKSPIKE_REG_STATUS);
    while (status & BLOCKSPIKE_STATUS_BUSY);
    chip->write(chip->device, BLOCKSPIKE_REG_STATUS, BLOCKSPIKE_STATUS_DONE);
    return (int)(status >> BLOCKSPIKE_STATUS_FAULT_SHIFT);
}

uint64_t blockspike_counter(const struct blockspike_chip *chip, uint32_t offset) {
    const uint64_t high = chip->read(chip->device, offset + 4);
    return high << 32 | chip->read(chip->device, offset);
}
