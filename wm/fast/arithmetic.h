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

/* e^(sign x), as 2^n times a Taylor series of the rest. A `sign` of 1 or -1 goes into the constants
   for free. One on `x` would cost gcc's clamp two more instructions. */
static inline float exponential(float sign, float x, float least, float most) {
    const float rounder = 12582912.0f + 127; /* Above 2^23 a sum's last bits are its whole part. */
    x = clamp(x, least, most);
    Bits power = {x * (sign * 1.44269504f) + rounder};
    float r = x - (power.number - rounder) * (sign * 0.693147181f);
    power.bits <<= 23;
    float tail = sign / 6 + r * (1 / 24.0f + r * (sign / 120 + r * (1 / 720.0f)));
    return power.number * (1 + r * (sign + r * (0.5f + r * tail)));
}

/* e^-x. `most` is `LARGEST_EXPONENT`, read before the loop. */
static inline float decay(float x, float most) { return exponential(-1, x, -most, most); }

static inline float sigmoid(float x, float most) { return 1 / (1 + decay(x, most)); }

static inline float silu(float x, float most) { return x / (1 + decay(x, most)); }

static inline float tangent(float x, float most) { return 2 / (1 + decay(2 * x, most)) - 1; }
