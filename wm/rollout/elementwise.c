/* `Fused` in elementwise.py: each function makes one pass, in loops that compilers vectorise. */

#include <stdint.h>
#include <string.h>

#define EACH(i, count) _Pragma("omp simd simdlen(16)") for (int64_t i = 0; i < count; i++)

/* NaN stays NaN. */
static inline float clamp(float x, float low, float high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

/* 2^n times a Taylor series of the rest. The clamp keeps a product of two results finite. */
static inline float exponential(float x) {
    const float rounder = 12582912.0f; /* 1.5 * 2^23: a sum's last bits are its whole part. */
    x = clamp(x, -40.0f, 40.0f);
    union { float number; uint32_t bits; } power = {x * 1.44269504f + rounder};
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

/* All candidates meet the same noise: repeat its `count` numbers until `row` is full. */
static void tile(const float *noise, int64_t count, float *row, int64_t size) {
    memcpy(row, noise, count * sizeof(float));
    for (; count < size; count *= 2)
        memcpy(row + count, row, (count < size - count ? count : size - count) * sizeof(float));
}

void draw(int64_t gaussians, int64_t draws, int64_t latents, int64_t dreams, int64_t size,
          float least_log_std, float most_log_std, const float *head, const float *keep,
          const float *scale, const float *low, const float *high, float *scratch, float *all_z,
          const float *gumbel, const float *normal) {
    const float *steps = head + gaussians * draws * size;
    const float *log_stds = steps + gaussians * latents * size;
    float *noise = scratch, *best = noise + size, *mean = best + size, *log_std = mean + size;
    for (int64_t d = 0; d < latents; d++) {
        float *z = all_z + d * size;
        for (int64_t k = 0; k < gaussians; k++) {
            int64_t drawn = k * draws + d % draws, row = k * latents + d;
            float share = keep[row];
            tile(gumbel + drawn * dreams, dreams, noise, size);
            EACH(i, size) {
                float score = head[drawn * size + i] + noise[i];
                float its_mean = steps[row * size + i] + share * z[i];
                float its_log_std = log_stds[row * size + i];
                float top = best[i], top_mean = mean[i], top_log_std = log_std[i];
                int loses = (k > 0) & (score < top);
                best[i] = loses ? top : score;
                mean[i] = loses ? top_mean : its_mean;
                log_std[i] = loses ? top_log_std : its_log_std;
            }
        }
        float unit = scale[d], least = low[d], most = high[d];
        tile(normal + d * dreams, dreams, noise, size);
        EACH(i, size) {
            float std = exponential(clamp(log_std[i], least_log_std, most_log_std));
            z[i] = clamp(mean[i] + std * unit * noise[i], least, most);
        }
    }
}
