#include "model.h"

/* A field of the program, which is `base` plus multiples of the position, of the whole items of
   tokens before it, and of whether the step predicts. */
struct patch {
    uint64_t base;
    uint32_t first_bit, bits, per_token, per_item, if_predicting;
};

#include "model_tables.h"

static void apply(uint8_t *program, const struct patch *patch, uint32_t position, int predict) {
    uint64_t value = patch->base + (uint64_t)patch->per_token * position +
                     (uint64_t)patch->per_item * (position / MODEL_ITEM_TOKENS) +
                     (predict ? patch->if_predicting : 0);
    for (uint32_t bit = patch->first_bit; bit < patch->first_bit + patch->bits; bit++) {
        const uint32_t mask = 1u << bit % 8, kept = program[bit / 8] & ~mask;
        program[bit / 8] = (uint8_t)(value & 1 ? kept | mask : kept);
        value >>= 1;
    }
}

/* Embeddings are stored without the low bytes of FP32 where those are all zero. */
static void look_up(uint8_t *window, uint32_t token) {
    const uint8_t *from = window + MODEL_EMBEDDINGS;
    uint8_t *to = window + MODEL_INPUT;
    from += (size_t)token * MODEL_HIDDEN * MODEL_EMBEDDING_BYTES;
    for (uint32_t index = 0; index < MODEL_HIDDEN; index++)
        for (int byte = 0; byte < 4; byte++)
            *to++ = byte < 4 - MODEL_EMBEDDING_BYTES ? 0 : *from++;
}

int model_step(const struct blockspike_chip *chip, uint32_t token, uint32_t position, int predict) {
    if (chip->size < MODEL_WINDOW_BYTES) return BLOCKSPIKE_BAD_WINDOW;
    if (token >= MODEL_VOCABULARY || position >= MODEL_CONTEXT) return BLOCKSPIKE_BAD_ARGUMENT;
    for (size_t index = 0; index < sizeof patches / sizeof *patches; index++)
        apply(chip->window + MODEL_PROGRAM, &patches[index], position, predict);
    look_up(chip->window, token);
    const int error = blockspike_start(chip, MODEL_PROGRAM, MODEL_IMAGE_BYTES);
    return error ? error : blockspike_wait(chip);
}

/* Floats are compared by their bits, so the processor needs no floating point. */
uint32_t model_best_token(const struct blockspike_chip *chip) {
    const uint8_t *logit = chip->window + MODEL_LOGITS;
    uint32_t best = 0, largest = 0;
    for (uint32_t token = 0; token < MODEL_VOCABULARY; token++, logit += 4) {
        uint32_t bits = 0;
        for (int byte = 3; byte >= 0; byte--) bits = bits << 8 | logit[byte];
        const uint32_t rank = bits >> 31 ? ~bits : bits | UINT32_C(1) << 31;
        if (rank > largest) best = token, largest = rank;
    }
    return best;
}

static int is_ending(uint32_t token) {
    const uint32_t *ending = endings;
    while (*ending != token && *ending != MODEL_VOCABULARY) ending++;
    return *ending == token;
}

int model_generate(const struct blockspike_chip *chip, uint32_t *tokens, uint32_t *length,
                   uint32_t capacity) {
    if (!*length || *length > capacity || capacity > MODEL_CONTEXT + 1)
        return BLOCKSPIKE_BAD_ARGUMENT;
    for (uint32_t position = 0; *length < capacity; position++) {
        const int predict = position + 1 == *length;
        const int error = model_step(chip, tokens[position], position, predict);
        if (error) return error;
        if (!predict) continue;
        tokens[(*length)++] = model_best_token(chip);
        if (is_ending(tokens[position + 1])) break;
    }
    return 0;
}
