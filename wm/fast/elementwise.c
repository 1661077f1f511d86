/* SiLU and tanh, on any processor. */

#include "arithmetic.h"

void activate(int64_t size, float *x) {
    float most = LARGEST_EXPONENT;
    EACH(i, size) x[i] = silu(x[i], most);
}

void squash(int64_t size, float *x) {
    float most = LARGEST_EXPONENT;
    EACH(i, size) x[i] = tangent(x[i], most);
}

void activate_and_derive(int64_t size, float *x, float *slope) {
    float most = LARGEST_EXPONENT;
    EACH(i, size) {
        float share = sigmoid(x[i], most), y = x[i] * share;
        x[i] = y;
        slope[i] = share + y * (1 - share);
    }
}
