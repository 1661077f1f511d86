/* Functions of one number, for loops that compilers vectorise. */

#include <stdint.h>
#include <string.h>

#define EACH(i, count) _Pragma("omp simd simdlen(16)") for (int64_t i = 0; i < (count); i++)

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

/* `most` is `LARGEST_EXPONENT`, read before the loop. */
static inline float sigmoid(float x, float most) { return 1 / (1 + exponential(-x, -most, most)); }

static inline float silu(float x, float most) { return x / (1 + exponential(-x, -most, most)); }

static inline float tangent(float x, float most) {
    return 2 / (1 + exponential(-2 * x, -most, most)) - 1;
}
