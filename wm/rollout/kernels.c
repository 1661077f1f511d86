/* `Fused` in kernels.py: a dream step's arithmetic, in loops that compilers vectorise. */

#include <stdint.h>
#include <string.h>

#define EACH(i, count) _Pragma("omp simd simdlen(16)") for (int64_t i = 0; i < count; i++)
/* For work that may be done twice. The last 16 overlap the others, so none is left to slow code. */
#define EACH_AT_LEAST_ONCE(i, count) \
    for (int64_t from = 0, to = count & ~15; from < count; \
         from = to == count ? count : count < 16 ? 0 : count - 16, to = count) \
        _Pragma("omp simd simdlen(16)") for (int64_t i = from; i < to; i++)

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

typedef union { float number; uint32_t bits; } Bits;

/* NaN stays NaN. */
static inline float clamp(float x, float low, float high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

/* `first ? a : b`, which compilers would turn into masked stores: those are slow on AMD. */
static inline float pick(int first, float a, float b) {
    Bits x = {a}, y = {b};
    y.bits ^= (x.bits ^ y.bits) & -(uint32_t)first;
    return y.number;
}

/* 2^n times a Taylor series of the rest. The clamp keeps a product of two results finite. */
static inline float exponential(float x) {
    const float rounder = 12582912.0f; /* 1.5 * 2^23: a sum's last bits are its whole part. */
    x = clamp(x, -40.0f, 40.0f);
    Bits power = {x * 1.44269504f + rounder};
    float r = x - (power.number - rounder) * 0.693147181f;
    power.bits = (power.bits + 127) << 23;
    float tail = 1 / 6.0f + r * (1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f)));
    return power.number * (1 + r * (1 + r * (0.5f + r * tail)));
}

void remember(int64_t size, const float *gates, float *c, float *h) {
    EACH(i, size) {
        float input = exponential(-gates[i]), forget = exponential(-gates[size + i]);
        float cell = exponential(-gates[2 * size + i]), output = exponential(-gates[3 * size + i]);
        c[i] = c[i] / (1 + forget) + 2 * (cell - 1) / ((1 + input) * (1 + cell));
        float kept = exponential(c[i]);
        h[i] = (1 - kept) / ((1 + output) * (1 + kept));
    }
}

/* All candidates meet the same noise: repeat its `count` numbers until `row` is full.
   It may write up to 15 numbers too many. */
static void tile(const float *noise, int64_t count, float *row, int64_t size) {
    if (count > 16) {
        for (int64_t at = 0; at < size; at += count) memcpy(row + at, noise, count * sizeof(float));
        return;
    }
    float run[16];
    for (int i = 0, next = 0; i < 16; i++, next = next + 1 < count ? next + 1 : 0)
        run[i] = noise[next];
    for (int64_t at = 0; at < size; at += 16 - 16 % count) memcpy(row + at, run, sizeof run);
}

void draw(int64_t gaussians, int64_t draws, int64_t latents, int64_t dreams, int64_t size,
          float least_log_std, float most_log_std, const float *head, const float *keep,
          const float *scale, const float *low, const float *high, float *scratch, float *all_z,
          const float *gumbel, const float *normal) {
    const float *steps = head + gaussians * draws * size;
    const float *log_stds = steps + gaussians * latents * size;
    float *best = scratch, *mean = best + size, *log_std = mean + size, *noise = log_std + size;
    for (int64_t d = 0; d < latents; d++) {
        float *z = all_z + d * size;
        for (int64_t k = 0; k < gaussians; k++) {
            int64_t drawn = k * draws + d % draws, row = k * latents + d;
            float share = keep[row];
            tile(gumbel + drawn * dreams, dreams, noise, size);
            EACH_AT_LEAST_ONCE(i, size) {
                float score = head[drawn * size + i] + noise[i];
                float its_mean = steps[row * size + i] + share * z[i];
                int loses = (k > 0) & (score < best[i]);
                best[i] = pick(loses, best[i], score);
                mean[i] = pick(loses, mean[i], its_mean);
                log_std[i] = pick(loses, log_std[i], log_stds[row * size + i]);
            }
        }
        float unit = scale[d], least = low[d], most = high[d];
        tile(normal + d * dreams, dreams, noise, size);
        EACH_AT_LEAST_ONCE(i, size) {
            float std = exponential(clamp(log_std[i], least_log_std, most_log_std));
            z[i] = clamp(mean[i] + std * unit * noise[i], least, most);
        }
    }
}
