/* The matrix product on x86 processors. Others use torch's. */

#include <stdint.h>
#include <string.h>

#ifdef __FMA__
/* A tile of the product, `ROWS` by two vectors, stays in the registers of an x86 processor. */
#ifdef __AVX512F__
enum { LANES = 16, ROWS = 12 };
#else
enum { LANES = 8, ROWS = 6 };
#endif
typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));
enum { WIDTH = 2 * LANES, PANEL = 64 };
#define UNROLLED(i) _Pragma("GCC unroll 12") for (int i = 0; i < ROWS; i++)

int tile_rows(void) { return ROWS; }
int panel_columns(void) { return PANEL; }

/* One row of a tile, or the `most` numbers that are left. */
static inline void copy(float *to, const float *from, int64_t most) {
    if (most >= WIDTH)
        for (int half = 0; half < 2; half++) ((vector *)to)[half] = ((const vector *)from)[half];
    else
        memcpy(to, from, most * sizeof(float));
}

/* `left` is [rows / ROWS, depth, ROWS], padded with zeros. `panel` has room for [depth, PANEL].
   A BLAS would rearrange the weights like that in every step. */
#if defined(__clang__) && defined(__AVX512F__)
__attribute__((min_vector_width(512))) /* Or clang halves the vectors, and runs out of registers. */
#endif
void multiply(int64_t rows, int64_t depth, int64_t columns, const float *left, const float *right,
              float *panel, float *out) {
    for (int64_t first = 0; first < columns; first += PANEL) {
        int64_t count = columns - first < PANEL ? columns - first : PANEL;
        for (int64_t k = 0; k < depth; k++)
            for (int64_t c = 0; c < count; c += WIDTH)
                copy(panel + c * depth + k * WIDTH, right + k * columns + first + c, count - c);
        for (int64_t r = 0; r < rows; r += ROWS)
            for (int64_t c = 0; c < count; c += WIDTH) {
                const vector *x = (const vector *)(panel + c * depth);
                const float *weights = left + r * depth;
                vector low[ROWS], high[ROWS], zero = {0};
                UNROLLED(i) low[i] = high[i] = zero;
                _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; k++) UNROLLED(i) {
                    low[i] += weights[k * ROWS + i] * x[2 * k];
                    high[i] += weights[k * ROWS + i] * x[2 * k + 1];
                }
                UNROLLED(i) if (r + i < rows) {
                    vector sums[2] = {low[i], high[i]};
                    copy(out + (r + i) * columns + first + c, (const float *)sums, count - c);
                }
            }
    }
}
#endif
