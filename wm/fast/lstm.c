/* The stages of the RNN between its products. They compute what eager.py does. */

#include "lookup.h"

/* In two loops, as a processor overlaps more rounds of a short one. */
STAGE(remember, int64_t rows; const float *gates; float *c, *h) {
    const int64_t size = a->rows * WIDTH;
    const float *gates = a->gates;
    float most = LARGEST_EXPONENT, *c = a->c, *h = a->h;
    EACH(i, size) {
        float input = decay(gates[i], most);
        float forget = decay(gates[size + i], most);
        float cell = decay(gates[2 * size + i], most);
        c[i] = c[i] / (1 + forget) + 2 * (cell - 1) / ((1 + input) * (1 + cell));
    }
    EACH(i, size) {
        float output = decay(gates[3 * size + i], most);
        float kept = exponential(1, c[i], -most, most);
        h[i] = (1 - kept) / ((1 + output) * (1 + kept));
    }
}

/* The component that each dream follows, for each of `draws`. */
STAGE(choose_component, int64_t gaussians, draws; const vector (*logits)[2], (*gumbel)[2];
      places (*chosen)[2]) {
    const struct choose_component given = *a;
    for (int64_t d = 0; d < given.draws; d++) UNROLLED(half, 2) {
        vector best = given.logits[d][half] + given.gumbel[d][half];
        places chosen = {0};
        for (int32_t k = 1; k < given.gaussians; k++) {
            int64_t row = k * given.draws + d;
            vector score = given.logits[row][half] + given.gumbel[row][half];
            places wins = score >= best;
            best = (vector)((wins & (places)score) | (~wins & (places)best));
            chosen = (wins & k) | (~wins & chosen);
        }
        given.chosen[d][half] = chosen;
    }
}

enum { GROUP = 8 };
/* One weight of a group of components: for the step, then for the log deviation. */
typedef vector Entry[2 * GROUP / LANES];

/* Each dream looks up the weights of its own component, so the others cost nothing. `table` is
   [latents, groups, depth + 2]: the weights of `h`, the biases, and the share of `z` that stays. */
STAGE(follow_component, int64_t latents, groups, depth, draws; const Entry *table;
      const places (*chosen)[2]; const vector (*h)[2]; vector (*z)[2], (*log_std)[2]) {
    const struct follow_component given = *a;
    const Entry *entries = given.table;
#define WEIGHT(k, part, half) \
    looked_up(entries[k] + part * GROUP / LANES, wanted[half] + part * GROUP % LANES)
    for (int64_t d = 0; d < given.latents; d++)
        for (int32_t group = 0; group < given.groups; group++, entries += given.depth + 2) {
            const places *chosen = given.chosen[given.draws > 1 ? d : 0];
            places wanted[2] = {chosen[0] & (GROUP - 1), chosen[1] & (GROUP - 1)};
            vector mean[2], log_std[2];
            UNROLLED(half, 2) {
                mean[half] = WEIGHT(given.depth, 0, half);
                log_std[half] = WEIGHT(given.depth, 1, half);
            }
            for (int64_t k = 0; k < given.depth; k++) UNROLLED(half, 2) {
                mean[half] += WEIGHT(k, 0, half) * given.h[k][half];
                log_std[half] += WEIGHT(k, 1, half) * given.h[k][half];
            }
            UNROLLED(half, 2) {
                places own = chosen[half] - wanted[half] == group * GROUP;
                places *to[2] = {(places *)given.z[d] + half, (places *)given.log_std[d] + half};
                mean[half] += WEIGHT(given.depth + 1, 0, half) * given.z[d][half];
                *to[0] = (own & (places)mean[half]) | (~own & *to[0]);
                *to[1] = (own & (places)log_std[half]) | (~own & *to[1]);
            }
        }
}

/* `z` holds the means. */
STAGE(add_noise, int64_t latents; double least_log_std, most_log_std;
      const float *low, *high, *scale; const Row *log_std, *normal; Row *z) {
    const struct add_noise given = *a;
    float least = given.least_log_std, most = given.most_log_std;
    for (int64_t d = 0; d < given.latents; d++) {
        float unit = given.scale[d], low = given.low[d], high = given.high[d];
        EACH(i, WIDTH) {
            float std = exponential(1, given.log_std[d][i], least, most);
            given.z[d][i] = clamp(given.z[d][i] + std * unit * given.normal[d][i], low, high);
        }
    }
}
