/* The stages that `ValueDynamics` adds to a dream. */

#include "tile.h"

STAGE(jitter_amounts, int64_t rows; double most; const float *uniform; float *action) {
    float most = a->most;
    EACH(i, a->rows * WIDTH)
        a->action[i] = clamp(a->action[i] + most * (2 * a->uniform[i] - 1), -1, 1);
}

/* `price` is for the square of each output's excess over `large`. */
STAGE(restrain_and_discount, int64_t rows; double large, price, discount; const Row *outputs;
      float *reward, *survival) {
    float large = a->large, price = a->price, discount = a->discount;
    for (int64_t r = 0; price && r < a->rows; r++) EACH(i, WIDTH) {
        float excess = a->outputs[r][i] - clamp(a->outputs[r][i], -large, large);
        a->reward[i] -= price * excess * excess;
    }
    EACH(i, WIDTH) a->survival[i] *= discount;
}

/* A layer norm without weights of its own. */
STAGE(normalise_rows, int64_t rows; Row *x) {
    const int64_t rows = a->rows;
    Row mean = {0}, scale = {0}, *x = a->x;
    for (int64_t r = 0; r < rows; r++) EACH(i, WIDTH) mean[i] += x[r][i];
    EACH(i, WIDTH) mean[i] /= rows;
    for (int64_t r = 0; r < rows; r++) EACH(i, WIDTH) {
        x[r][i] -= mean[i];
        scale[i] += x[r][i] * x[r][i];
    }
    EACH(i, WIDTH) scale[i] = 1 / __builtin_sqrtf(scale[i] / rows + 1e-5f);
    for (int64_t r = 0; r < rows; r++) EACH(i, WIDTH) x[r][i] *= scale[i];
}

STAGE(add_value, double least, most; const float *value, *alive; float *total) {
    float least = a->least, most = a->most;
    EACH(i, WIDTH) a->total[i] += a->alive[i] * clamp(a->value[i], least, most);
}
