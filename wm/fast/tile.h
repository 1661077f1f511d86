/* A tile is `WIDTH` dreams side by side, two vectors wide. Each feature is a row of it. */

#include "arithmetic.h"

/* `ROWS` of a tile stay in the registers of an x86 processor. */
#ifdef __AVX512F__
enum { LANES = 16, ROWS = 8 };
#else
enum { LANES = 8, ROWS = 6 };
#endif
enum { WIDTH = 2 * LANES };

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t places __attribute__((vector_size(4 * LANES), aligned(4)));
typedef float Row[WIDTH];

#ifdef __clang__ /* Or it keeps the loops, halves the vectors, and runs out of registers. */
#define UNROLLED(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < count; i++)
#define WHOLE_VECTORS __attribute__((min_vector_width(32 * LANES)))
#else
#define UNROLLED(i, count) _Pragma("GCC unroll 12") for (int i = 0; i < count; i++)
#define WHOLE_VECTORS
#endif

/* Which dreams a tile holds. One that hangs over the batch's end repeats the last dream. */
typedef struct {
    int64_t first, count, step;
    int64_t candidate[WIDTH], dream[WIDTH];
} Place;

/* A piece of a dream; see stages.py. Its arguments are `a->...`: int64_t, double or pointers. */
#define STAGE(name, ...) \
    struct name { __VA_ARGS__; }; \
    WHOLE_VECTORS void name(const struct name *a, const Place *at)

/* One row of a tile, or the `most` numbers that are left. */
static inline void copy_row(float *to, const float *from, int64_t most) {
    if (most >= WIDTH)
        for (int half = 0; half < 2; half++) ((vector *)to)[half] = ((const vector *)from)[half];
    else
        memcpy(to, from, most * sizeof(float));
}

/* The first `count` rows of `bias + left @ x` into `sums`, for `x` [depth, WIDTH]. `height` must be
   a constant. Rows beyond `count` repeat the first. */
static inline __attribute__((always_inline)) void
multiply_tile(int height, int64_t count, int64_t depth, const float *left, int64_t down,
              int64_t across, const float *bias, const vector *x, vector sums[][2]) {
    const float *weights[ROWS];
    vector low[ROWS], high[ROWS], zero = {0};
    UNROLLED(i, height) {
        int64_t row = i < count ? i : 0;
        weights[i] = left + row * down;
        low[i] = high[i] = zero + bias[row];
    }
    for (int64_t k = 0; k < depth; k++) {
#if !defined __AVX512F__ && !defined __clang__ /* It would make clang spill the sums. */
        __builtin_prefetch(left + ROWS * (down + k)); /* The next rows, if they follow these. */
#endif
        UNROLLED(i, height) {
            low[i] += weights[i][k * across] * x[2 * k];
            high[i] += weights[i][k * across] * x[2 * k + 1];
        }
    }
    UNROLLED(i, height) if (i < count) sums[i][0] = low[i], sums[i][1] = high[i];
}
