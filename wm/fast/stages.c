/* The loop over tiles and steps, and the stages that every dream needs. */

#include "lookup.h"

/* It is 0 off x86, where torch's products are likely to be faster than these. */
int tile_width(void) {
#ifdef __FMA__
    return WIDTH;
#else
    return 0;
#endif
}

typedef struct {
    void (*function)(const void *arguments, const Place *at);
    int64_t count, arguments[];
} Stage;

static void follow(const Stage *stage, const Place *at) {
    for (; stage->function; stage = (const Stage *)(stage->arguments + stage->count))
        stage->function(stage->arguments, at);
}

void run_stages(int64_t candidates, int64_t dreams, int64_t steps, const Stage *before,
                const Stage *each, const Stage *after) {
    Place at = {.count = candidates * dreams};
    for (; at.first < at.count; at.first += WIDTH) {
        for (int i = 0; i < WIDTH; i++) {
            int64_t column = at.first + i < at.count ? at.first + i : at.count - 1;
            at.candidate[i] = column / dreams, at.dream[i] = column % dreams;
        }
        at.step = 0;
        follow(before, &at);
        for (; at.step < steps; at.step++) follow(each, &at);
        follow(after, &at);
    }
}

/* From an array [steps, candidates, dreams, rows] with any strides, whose last number is at
   `last`. Where a vector's numbers lie close together, it reads them at once. */
STAGE(fetch_rows, Row *out; const float *from;
      int64_t rows, by_step, by_candidate, by_dream, by_row, last) {
    enum { IN_THE_CACHE = 128 }; /* So many rows stay there while each lane is filled. */
    for (int first = 0; first < WIDTH; first += LANES) {
        int64_t offsets[LANES], least = INT64_MAX, most = 0, row = 0;
        for (int i = 0; i < LANES; i++) {
            offsets[i] = at->step * a->by_step + at->candidate[first + i] * a->by_candidate +
                         at->dream[first + i] * a->by_dream;
            least = offsets[i] < least ? offsets[i] : least;
            most = offsets[i] > most ? offsets[i] : most;
        }
        const int64_t rows = a->rows, by_row = a->by_row, room = a->last + 1 - LANES - least;
        const float *from = a->from;
        Row *out = a->out;
        if (most - least < LANES) {
            places wanted;
            for (int i = 0; i < LANES; i++) wanted[i] = offsets[i] - least;
            for (; row < rows && row * by_row <= room; row++) {
                const vector *near = (const vector *)(from + least + row * by_row);
                *(vector *)(out[row] + first) = looked_up(near, wanted);
            }
        }
        for (; row < rows; row += IN_THE_CACHE) {
            const int64_t end = rows - row < IN_THE_CACHE ? rows : row + IN_THE_CACHE;
            for (int i = 0; i < LANES; i++)
                _Pragma("GCC unroll 4") for (int64_t r = row; r < end; r++)
                    out[r][first + i] = from[offsets[i] + r * by_row];
        }
    }
}

/* Into an array [rows, candidates * dreams]. */
STAGE(store_rows, int64_t rows; const Row *x; float *to) {
    int64_t count = at->count - at->first < WIDTH ? at->count - at->first : WIDTH;
    for (int64_t r = 0; r < a->rows; r++)
        memcpy(a->to + r * at->count + at->first, a->x[r], count * sizeof(float));
}

STAGE(copy_rows, int64_t rows; const Row *x; Row *out) {
    memcpy(a->out, a->x, a->rows * sizeof(Row));
}

enum { SILU = 1, TANH }; /* As in stages.py. */

STAGE(dense, int64_t rows, depth; const float *weights; int64_t down, across; const float *bias;
      const vector *x; vector (*out)[2]; int64_t activation) {
    const struct dense layer = *a;
    float most = LARGEST_EXPONENT;
#define ROWS_FROM(r, height) \
    multiply_tile(height, layer.rows - r, layer.depth, layer.weights + r * layer.down, layer.down, \
                  layer.across, layer.bias + r, layer.x, layer.out + r)
    for (int64_t r = 0; r < layer.rows; r += ROWS) {
        int64_t count = layer.rows - r < ROWS ? layer.rows - r : ROWS;
        if (count > ROWS / 2) ROWS_FROM(r, ROWS);
        else ROWS_FROM(r, ROWS / 2);
        /* With AVX-512, an activation's divisions overlap with the next rows' products. Without,
           one long loop at the end is faster. */
        if (LANES < 16 && r + count < layer.rows) continue;
        const int64_t first = LANES < 16 ? 0 : r, size = (r + count - first) * WIDTH;
        float *y = (float *)(layer.out + first);
        if (layer.activation == SILU) { EACH(i, size) y[i] = silu(y[i], most); }
        if (layer.activation == TANH) { EACH(i, size) y[i] = tangent(y[i], most); }
    }
}

STAGE(silu_rows, int64_t rows; float *x) {
    const int64_t size = a->rows * WIDTH;
    float most = LARGEST_EXPONENT, *x = a->x;
    EACH(i, size) x[i] = silu(x[i], most);
}

/* tanh(factor * x) */
STAGE(tanh_rows, int64_t rows; double factor; const float *x; float *out) {
    float most = LARGEST_EXPONENT, factor = a->factor, *out = a->out;
    const float *x = a->x;
    EACH(i, a->rows * WIDTH) out[i] = tangent(factor * x[i], most);
}

/* `head` has the rows of `OUTCOMES` in layout.py. */
STAGE(expect_outcome, double least, most; const Row *head; float *reward, *survival) {
    float largest = LARGEST_EXPONENT, least = a->least, most = a->most;
    EACH(i, WIDTH) {
        float running = clamp(a->head[0][i], least, most);
        float final = clamp(a->head[1][i], least, most);
        a->survival[i] = sigmoid(a->head[2][i], largest);
        a->reward[i] = final + a->survival[i] * (running - final);
    }
}

/* As in `Dreamer.returns`. */
STAGE(add_reward, int64_t stops_at_one; const float *reward, *survival; float *total, *alive) {
    int stops = a->stops_at_one;
    EACH(i, WIDTH) {
        a->total[i] += a->alive[i] * a->reward[i];
        a->alive[i] *= pick(stops & !(a->total[i] < 1), 0, a->survival[i]);
    }
}
