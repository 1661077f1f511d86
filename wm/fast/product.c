/* The matrix product on x86 processors. Others use torch's. */

#include <stdint.h>
#include <string.h>

#ifdef __FMA__
/* A tile of the product, `ROWS` by two vectors, stays in the registers of an x86 processor. */
#ifdef __AVX512F__
enum { LANES = 16, ROWS = 8 };
#else
enum { LANES = 8, ROWS = 6 };
#endif
typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));
enum { WIDTH = 2 * LANES, PANEL = 64 };
#define UNROLLED(i) _Pragma("GCC unroll 12") for (int i = 0; i < ROWS; i++)

int panel_columns(void) { return PANEL; }

/* One row of a tile, or the `most` numbers that are left. */
static inline void copy(float *to, const float *from, int64_t most) {
    if (most >= WIDTH)
        for (int half = 0; half < 2; half++) ((vector *)to)[half] = ((const vector *)from)[half];
    else
        memcpy(to, from, most * sizeof(float));
}

/* `count` columns, as [count / WIDTH, depth, WIDTH]. */
static void pack(int64_t depth, int64_t count, const float *right, int64_t down, int64_t across,
                 float *panel) {
    if (across == 1)
        for (int64_t k = 0; k < depth; k++)
            for (int64_t c = 0; c < count; c += WIDTH)
                copy(panel + c * depth + k * WIDTH, right + k * down + c, count - c);
    else
        for (int64_t c = 0; c < count; c++) {
            float *to = panel + c / WIDTH * WIDTH * depth + c % WIDTH;
            _Pragma("GCC unroll 8") for (int64_t k = 0; k < depth; k++)
                to[k * WIDTH] = right[k * down + c * across];
        }
}

/* Each factor comes with its strides. `panel` has room for [depth, PANEL]. A BLAS would rearrange
   `left` too, which costs much beside so few columns. */
#if defined(__clang__) && defined(__AVX512F__)
__attribute__((min_vector_width(512))) /* Or clang halves the vectors, and runs out of registers. */
#endif
void multiply(int64_t rows, int64_t depth, int64_t columns, const float *left, int64_t left_down,
              int64_t left_across, const float *right, int64_t down, int64_t across,
              const float *bias, float *panel, float *out) {
    for (int64_t first = 0; first < columns; first += PANEL) {
        int64_t count = columns - first < PANEL ? columns - first : PANEL;
        pack(depth, count, right + first * across, down, across, panel);
        for (int64_t r = 0; r < rows; r += ROWS)
            for (int64_t c = 0; c < count; c += WIDTH) {
                const vector *x = (const vector *)(panel + c * depth);
                const float *weights[ROWS];
                vector low[ROWS], high[ROWS], zero = {0};
                UNROLLED(i) {
                    int64_t row = r + i < rows ? r + i : r;
                    weights[i] = left + row * left_down;
                    low[i] = high[i] = zero + bias[row];
                }
                for (int64_t k = 0; k < depth; k++) UNROLLED(i) {
                    low[i] += weights[i][k * left_across] * x[2 * k];
                    high[i] += weights[i][k * left_across] * x[2 * k + 1];
                }
                UNROLLED(i) if (r + i < rows) {
                    vector sums[2] = {low[i], high[i]};
                    copy(out + (r + i) * columns + first + c, (const float *)sums, count - c);
                }
            }
    }
}
#endif
