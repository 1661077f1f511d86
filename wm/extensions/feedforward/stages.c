/* The stages of the feed-forward M between its layers and its noise. */

#include "tile.h"

STAGE(add_steps, int64_t latents; const float *step; float *z) {
    const float *step = a->step;
    float *z = a->z;
    EACH(i, a->latents * WIDTH) z[i] += step[i];
}

/* Each flag's draw becomes its step: one so long that the limits of `z` cut it. `habit` is
   [2, latents], and `step` comes in units of `z`. */
STAGE(draw_flags, int64_t latents; double logistic; const float *flags, *habit, *step_scale;
      const Row *z, *normal; Row *step) {
    const struct draw_flags given = *a;
    for (int64_t d = 0; d < given.latents; d++) {
        if (!given.flags[d]) continue;
        float offset = given.habit[d], slope = given.habit[given.latents + d];
        float unit = 1 / given.step_scale[d], logistic = given.logistic;
        EACH(i, WIDTH) {
            float logit = offset + slope * given.z[d][i] + unit * given.step[d][i];
            given.step[d][i] = pick(logit + logistic * given.normal[d][i] > 0, 1e30f, -1e30f);
        }
    }
}
