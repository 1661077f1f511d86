/* The stages of a controller. */

#include "tile.h"

/* A layer in which each column has weights of its own: [depth + 1, rows], with the bias last. */
STAGE(own_dense, int64_t rows, depth; const vector (*weights)[2], (*x)[2]; vector (*out)[2]) {
    for (int64_t r = 0; r < a->rows; r++) {
        vector low = a->weights[a->depth * a->rows + r][0];
        vector high = a->weights[a->depth * a->rows + r][1];
        for (int64_t k = 0; k < a->depth; k++) {
            low += a->weights[k * a->rows + r][0] * a->x[k][0];
            high += a->weights[k * a->rows + r][1] * a->x[k][1];
        }
        a->out[r][0] = low, a->out[r][1] = high;
    }
}

/* A shared layer plus each column's own `u v'`. `weights` is [depth + 1, rows] and `v` has
   depth + 1 rows, both with the bias last. Summed side by side, no sum waits for its last term. */
STAGE(mutated_dense, int64_t rows, depth; const float *weights;
      const vector (*v)[2], (*u)[2], (*x)[2]; vector (*out)[2]) {
    enum { HEIGHT = 3 };
    const struct mutated_dense layer = *a;
    const float *bias = layer.weights + layer.depth * layer.rows;
    for (int64_t r = 0; r < layer.rows; r += HEIGHT) {
        vector sums[HEIGHT][2], along[2], zero = {0};
        int64_t own[HEIGHT]; /* Rows beyond the last repeat the first. */
        UNROLLED(i, HEIGHT) own[i] = r + i < layer.rows ? r + i : r;
        UNROLLED(half, 2) {
            along[half] = layer.v[layer.depth][half];
            UNROLLED(i, HEIGHT) sums[i][half] = zero + bias[own[i]];
        }
        for (int64_t k = 0; k < layer.depth; k++) UNROLLED(half, 2) {
            along[half] += layer.v[k][half] * layer.x[k][half];
            UNROLLED(i, HEIGHT)
                sums[i][half] += layer.weights[k * layer.rows + own[i]] * layer.x[k][half];
        }
        UNROLLED(i, HEIGHT) UNROLLED(half, 2)
            layer.out[own[i]][half] = sums[i][half] + layer.u[own[i]][half] * along[half];
    }
}

/* A one-hot choice: the first of the largest logits. */
STAGE(choose_best, int64_t rows; const Row *logits; Row *out) {
    Row best, chosen = {0};
    memcpy(best, a->logits, sizeof best);
    for (int32_t r = 1; r < a->rows; r++) EACH(i, WIDTH) {
        int wins = a->logits[r][i] > best[i];
        best[i] = pick(wins, a->logits[r][i], best[i]);
        chosen[i] = pick(wins, r, chosen[i]);
    }
    for (int32_t r = 0; r < a->rows; r++) EACH(i, WIDTH) a->out[r][i] = chosen[i] == r;
}

/* A one-hot choice, drawn by the softmax of `sharpness * logits`. */
STAGE(choose_by_chance, int64_t rows; double sharpness; const Row *logits; const float *uniform;
      Row *out) {
    float most = LARGEST_EXPONENT, sharpness = a->sharpness;
    Row best, sum = {0}, chosen = {0};
    memcpy(best, a->logits, sizeof best);
    for (int64_t r = 1; r < a->rows; r++)
        EACH(i, WIDTH) best[i] = pick(a->logits[r][i] > best[i], a->logits[r][i], best[i]);
    for (int64_t r = 0; r < a->rows; r++) EACH(i, WIDTH) {
        sum[i] += decay(sharpness * (best[i] - a->logits[r][i]), most);
        a->out[r][i] = sum[i];
    }
    for (int64_t r = 0; r < a->rows - 1; r++)
        EACH(i, WIDTH) chosen[i] += a->out[r][i] <= a->uniform[i] * sum[i];
    for (int32_t r = 0; r < a->rows; r++) EACH(i, WIDTH) a->out[r][i] = chosen[i] == r;
}
