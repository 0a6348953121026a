/* A driver for the accelerator. It is C99, and needs no library. */
#ifndef BLOCKSPIKE_H
#define BLOCKSPIKE_H

#include <stddef.h>
#include <stdint.h>

#include "blockspike_registers.h"

/* The driver's own errors. A positive result is a BLOCKSPIKE_FAULT_, and 0 is success. */
enum {
    BLOCKSPIKE_WRONG_CHIP = -1, /* the registers are not those of the chip that was exported */
    BLOCKSPIKE_BAD_WINDOW = -2, /* the window is too small, or not aligned */
    BLOCKSPIKE_BUSY = -3,
    BLOCKSPIKE_BAD_ARGUMENT = -4
};

/* Where the processor's cache is not coherent with the chip, `write` must first clean the window
   from it, and `read` must then invalidate it. */
struct blockspike_chip {
    uint32_t (*read)(void *device, uint32_t offset);
    void (*write)(void *device, uint32_t offset, uint32_t value);
    void *device;
    /* The memory window, as the processor and as the chip address it, and its size in bytes. */
    uint8_t *window;
    uint64_t base;
    uint64_t size;
};

/* `read` and `write` for registers that are mapped at the address `device`. */
uint32_t blockspike_mapped_read(void *device, uint32_t offset);
void blockspike_mapped_write(void *device, uint32_t offset, uint32_t value);

/* Starts the program at offset `program` of the window. The chip may write from `writable` on. */
int blockspike_start(const struct blockspike_chip *chip, uint64_t program, uint64_t writable);

/* Polls until the run ends, clears its interrupt, and returns its fault or 0. */
int blockspike_wait(const struct blockspike_chip *chip);

/* A counter of the latest run, such as BLOCKSPIKE_REG_BUSY_CYCLES. */
uint64_t blockspike_counter(const struct blockspike_chip *chip, uint32_t offset);

#endif
