/* Convolutions and their gradients, as sums of small matrix products; see convolution.py. */

#include "tile.h"

/* All places count numbers from an array's start. */
typedef struct { int64_t left, right; } Term;
typedef struct { int64_t place, columns, terms; } Block;

/* Each block [rows, columns] of `out` is `bias` plus its terms' products of [rows, depth] in `left`
   and [depth, WIDTH] in `right`. `terms` lists them block after block. */
WHOLE_VECTORS void sum_products(int64_t count, const Block *blocks, const Term *terms, int64_t rows,
                                int64_t depth, const float *left, int64_t down, int64_t across,
                                const float *right, const float *bias, float *out,
                                int64_t out_down) {
    for (int64_t r = 0; r < rows; r += ROWS) {
        const Term *term = terms;
        int64_t own[ROWS]; /* Rows beyond the last repeat the first. */
        UNROLLED(i, ROWS) own[i] = r + i < rows ? r + i : r;
        for (const Block *block = blocks; block < blocks + count; block++) {
            vector low[ROWS], high[ROWS], zero = {0};
            UNROLLED(i, ROWS) low[i] = high[i] = zero + bias[own[i]];
            for (const Term *end = term + block->terms; term < end; term++) {
                const float *weights = left + term->left;
                const vector *x = (const vector *)(right + term->right);
                for (int64_t k = 0; k < depth; k++, weights += across) {
                    /* Processors do not foresee the reads of a transposed matrix. */
                    __builtin_prefetch(weights + (r + 2 * ROWS) * down, 0, 2);
                    UNROLLED(i, ROWS) {
                        low[i] += weights[own[i] * down] * x[2 * k];
                        high[i] += weights[own[i] * down] * x[2 * k + 1];
                    }
                }
            }
            UNROLLED(i, ROWS) {
                vector sums[2] = {low[i], high[i]};
                copy_row(out + block->place + own[i] * out_down, (float *)sums, block->columns);
            }
        }
    }
}

/* Deal the two halves of a square into each other, as in shuffling cards. */
static inline void riffle(const float *from, float *to) {
    enum { HALF = WIDTH * WIDTH / 2 };
    EACH(i, HALF) to[2 * i] = from[i], to[2 * i + 1] = from[HALF + i];
}

/* Each of `count` arrays [rows, WIDTH] becomes squares of `WIDTH` rows, transposed. A riffle
   rotates the bits of each number's place by one, so a few of them swap its row and its column. */
void transpose_squares(int64_t count, int64_t rows, const float *from, float *to) {
    _Alignas(64) float squares[2][WIDTH * WIDTH] = {0};
    for (int64_t n = 0; n < count; n++)
        for (int64_t r = 0; r < rows; r += WIDTH, to += WIDTH * WIDTH) {
            int64_t height = rows - r < WIDTH ? rows - r : WIDTH, side = 0;
            memcpy(squares[0], from + (n * rows + r) * WIDTH, height * sizeof(Row));
            for (int span = 2; span < WIDTH; span *= 2, side ^= 1)
                riffle(squares[side], squares[side ^ 1]);
            riffle(squares[side], to);
        }
}
