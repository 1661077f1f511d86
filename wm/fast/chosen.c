/* A product in which each column has chosen its own weights, so that the others cost nothing. */

#include <stdint.h>
#include <string.h>

enum { LANES = 8, TILE = 4, PANEL = 16 };
typedef float vector __attribute__((vector_size(4 * LANES), aligned(4)));
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < count; i++)

int chosen_lanes(void) { return LANES; }
int chosen_panel_columns(void) { return PANEL; }

/* Sums of neighbours, in each half: two of `a`, then two of `b`. */
#define FOLDED(a, b) \
    ((vector){a[0], a[2], b[0], b[2], a[4], a[6], b[4], b[6]} + \
     (vector){a[1], a[3], b[1], b[3], a[5], a[7], b[5], b[7]})

/* See `chooser` in fused.py. `table` is [pairs, choices, vectors, 2] and `panel` [PANEL, vectors],
   where so many `vectors` hold `depth` numbers and then zeros. */
void multiply_chosen(int64_t pairs, int64_t choices, int64_t depth, int64_t columns,
                     const vector *table, const int32_t *chosen, const float *right, float *panel,
                     float *out) {
    int64_t vectors = (depth + LANES - 1) / LANES;
    for (int64_t first = 0; first < columns; first += PANEL) {
        int64_t count = columns - first < PANEL ? columns - first : PANEL;
        for (int64_t k = 0; k < depth; k++)
            _Pragma("GCC unroll 16") for (int64_t c = 0; c < count; c++)
                panel[c * vectors * LANES + k] = right[k * columns + first + c];
        for (int64_t pair = 0; pair < pairs; pair++) {
            const vector *options = table + pair * choices * vectors * 2;
            const int32_t *choice = chosen + pair * columns + first;
            for (int64_t c = 0; c < count; c += TILE) {
                const vector *x = (const vector *)panel + c * vectors, *weights[TILE];
                vector a[TILE], b[TILE], zero = {0};
                UNROLLED(i, TILE) {
                    weights[i] = options + choice[c + i < count ? c + i : c] * vectors * 2;
                    a[i] = b[i] = zero;
                }
                for (int64_t k = 0; k < vectors; k++) UNROLLED(i, TILE) {
                    vector both = x[i * vectors + k];
                    a[i] += weights[i][2 * k] * both;
                    b[i] += weights[i][2 * k + 1] * both;
                }
                vector a01 = FOLDED(a[0], a[1]), a23 = FOLDED(a[2], a[3]), p = FOLDED(a01, a23);
                vector b01 = FOLDED(b[0], b[1]), b23 = FOLDED(b[2], b[3]), q = FOLDED(b01, b23);
                vector sums = (vector){p[0], p[1], p[2], p[3], q[0], q[1], q[2], q[3]} +
                              (vector){p[4], p[5], p[6], p[7], q[4], q[5], q[6], q[7]};
                UNROLLED(row, 2) {
                    float *to = out + (2 * pair + row) * columns + first + c;
                    if (c + TILE <= count) memcpy(to, (float *)&sums + row * TILE, 4 * TILE);
                    else memcpy(to, (float *)&sums + row * TILE, 4 * (count - c));
                }
            }
        }
    }
}
