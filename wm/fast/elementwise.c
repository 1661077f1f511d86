/* A dream step between its products, in loops that compilers vectorise. */

#include <stdint.h>
#include <string.h>

#define EACH(i, count) _Pragma("omp simd simdlen(16)") for (int64_t i = 0; i < count; i++)
/* For work that may be done twice. The last 16 overlap the others, so none is left to slow code. */
#define EACH_AT_LEAST_ONCE(i, count) \
    for (int64_t from = 0, to = count & ~15; from < count; \
         from = to == count ? count : count < 16 ? 0 : count - 16, to = count) \
        _Pragma("omp simd simdlen(16)") for (int64_t i = from; i < to; i++)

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

/* It keeps a product of two exponentials finite. Were it a constant, gcc would compute each result
   three times, for the two limits and for what lies between. */
static const volatile float LARGEST_EXPONENT = 40;

/* 2^n times a Taylor series of the rest. */
static inline float exponential(float x, float least, float most) {
    const float rounder = 12582912.0f + 127; /* Above 2^23 a sum's last bits are its whole part. */
    x = clamp(x, least, most);
    Bits power = {x * 1.44269504f + rounder};
    float r = x - (power.number - rounder) * 0.693147181f;
    power.bits <<= 23;
    float tail = 1 / 6.0f + r * (1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f)));
    return power.number * (1 + r * (1 + r * (0.5f + r * tail)));
}

void activate(int64_t size, float *x) {
    float most = LARGEST_EXPONENT;
    EACH(i, size) x[i] /= 1 + exponential(-x[i], -most, most);
}

void activate_and_derive(int64_t size, float *x, float *slope) {
    float most = LARGEST_EXPONENT;
    EACH(i, size) {
        float sigmoid = 1 / (1 + exponential(-x[i], -most, most)), y = x[i] * sigmoid;
        x[i] = y;
        slope[i] = sigmoid + y * (1 - sigmoid);
    }
}

/* `all_x` is [units, 2, pairs] and becomes its sigmoid. `all_along` [2, pairs] gets each column's
   product with its pair's column of `all_v` [units + 1, pairs], whose last row is a bias. */
void squash_and_project(int64_t units, int64_t pairs, float *all_x, const float *all_v,
                        float *all_along) {
    float most = LARGEST_EXPONENT;
    EACH(i, pairs) all_along[i] = all_along[pairs + i] = all_v[units * pairs + i];
    for (int64_t row = 0; row < 2 * units; row++) {
        float *x = all_x + row * pairs, *along = all_along + row % 2 * pairs;
        const float *v = all_v + row / 2 * pairs;
        EACH(i, pairs) {
            x[i] = 1 / (1 + exponential(-x[i], -most, most));
            along[i] += x[i] * v[i];
        }
    }
}

/* In two loops, as a processor overlaps more rounds of a short one. */
void remember(int64_t size, const float *gates, float *c, float *h) {
    float most = LARGEST_EXPONENT;
    EACH(i, size) {
        float input = exponential(-gates[i], -most, most);
        float forget = exponential(-gates[size + i], -most, most);
        float cell = exponential(-gates[2 * size + i], -most, most);
        c[i] = c[i] / (1 + forget) + 2 * (cell - 1) / ((1 + input) * (1 + cell));
    }
    EACH(i, size) {
        float output = exponential(-gates[3 * size + i], -most, most);
        float kept = exponential(c[i], -most, most);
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

/* The component that each latent follows. `z` shrinks to the share of it that this one keeps. */
void choose(int64_t gaussians, int64_t draws, int64_t latents, int64_t dreams, int64_t size,
            const float *logits, const float *keep, float *scratch, int32_t *all_chosen,
            float *all_z, const float *gumbel) {
    float *best = scratch, *kept = best + size, *noise = kept + size;
    for (int64_t d = 0; d < latents; d++) {
        int32_t *chosen = all_chosen + d * size;
        for (int32_t k = 0; k < gaussians; k++) {
            int64_t row = k * draws + d % draws;
            float share = keep[k * latents + d];
            tile(gumbel + row * dreams, dreams, noise, size);
            EACH_AT_LEAST_ONCE(i, size) {
                float score = logits[row * size + i] + noise[i];
                int loses = (k > 0) & (score < best[i]);
                best[i] = pick(loses, best[i], score);
                kept[i] = pick(loses, kept[i], share);
                chosen[i] = k ^ ((chosen[i] ^ k) & -loses);
            }
        }
        EACH(i, size) all_z[d * size + i] *= kept[i];
    }
}

/* `drawn` is [latents, 2, size]: the chosen component's step and log deviation. */
void draw(int64_t latents, int64_t dreams, int64_t size, float least_log_std, float most_log_std,
          const float *low, const float *high, const float *scale, const float *drawn,
          float *scratch, float *all_z, const float *normal) {
    float *next = scratch, *noise = next + size;
    for (int64_t d = 0; d < latents; d++) {
        const float *step = drawn + 2 * d * size, *log_std = step + size;
        float *z = all_z + d * size, unit = scale[d], least = low[d], most = high[d];
        tile(normal + d * dreams, dreams, noise, size);
        EACH_AT_LEAST_ONCE(i, size) {
            float std = exponential(log_std[i], least_log_std, most_log_std);
            next[i] = clamp(z[i] + step[i] + std * unit * noise[i], least, most);
        }
        memcpy(z, next, size * sizeof(float));
    }
}
