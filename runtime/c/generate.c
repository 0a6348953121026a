/* generate MODEL.BIN NEW_TOKENS ID...: prints the ids that continue the given ones. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

/* The board's part: it fills in `chip`, with a window of `size` zeros, and returns 0. */
int board_open(struct blockspike_chip *chip, uint64_t size);

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "Error: %s\n", what);
    exit(2);
}

static uint32_t number_below(const char *text, uint32_t limit, const char *what) {
    char *end;
    const unsigned long value = strtoul(text, &end, 10);
    require(end != text && !*end && value < limit, what);
    return (uint32_t)value;
}

int main(int count, char **words) {
    static uint32_t tokens[MODEL_CONTEXT + 1];
    const char *too_long = "the prompt and the new tokens must fit the exported context";
    require(count > 3, "use: generate MODEL.BIN NEW_TOKENS ID...");
    const uint32_t given = (uint32_t)count - 3;
    require(given <= MODEL_CONTEXT, too_long);
    const uint32_t capacity = given + number_below(words[2], MODEL_CONTEXT + 2 - given, too_long);
    for (uint32_t index = 0; index < given; index++)
        tokens[index] = number_below(words[3 + index], MODEL_VOCABULARY, "an id is not a token's");

    struct blockspike_chip chip;
    require(!board_open(&chip, MODEL_WINDOW_BYTES), "cannot open the board");
    FILE *image = fopen(words[1], "rb");
    require(image != NULL, "cannot open the image");
    require(fread(chip.window, 1, MODEL_IMAGE_BYTES + 1, image) == MODEL_IMAGE_BYTES,
            "the image is not the one that was exported with this program");
    fclose(image);

    uint32_t length = given;
    const int error = model_generate(&chip, tokens, &length, capacity);
    for (uint32_t index = given; index < length; index++)
        printf("%lu%c", (unsigned long)tokens[index], index + 1 < length ? ' ' : '\n');
    if (error) fprintf(stderr, "Error: the driver returned %d; see blockspike.h\n", error);
    return error != 0;
}
