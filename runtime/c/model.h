/* Runs the exported language model, a token at a time. It is C99, and needs no library.

   The window needs MODEL_WINDOW_BYTES: first the file model.bin, and then zeros. */
#ifndef MODEL_H
#define MODEL_H

#include "blockspike.h"
#include "model_sizes.h"

/* Gives the model `token` at `position`, after all earlier positions. With `predict`, it leaves
   MODEL_VOCABULARY logits at MODEL_LOGITS in the window, as little-endian FP32. */
int model_step(const struct blockspike_chip *chip, uint32_t token, uint32_t position, int predict);

/* The token with the largest logit. */
uint32_t model_best_token(const struct blockspike_chip *chip);

/* Continues the first `*length` of `tokens` greedily, until the model ends the text or `*length`
   reaches `capacity`, which is at most MODEL_CONTEXT + 1. */
int model_generate(const struct blockspike_chip *chip, uint32_t *tokens, uint32_t *length,
                   uint32_t capacity);

#endif
