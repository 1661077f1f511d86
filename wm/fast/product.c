/* The matrix product. */

#include "tile.h"

enum { PANEL = 64 };

int panel_columns(void) { return PANEL; }

/* `count` columns, as [count / WIDTH, depth, WIDTH]. */
static void pack(int64_t depth, int64_t count, const float *right, int64_t down, int64_t across,
                 float *panel) {
    if (across == 1)
        for (int64_t k = 0; k < depth; k++)
            for (int64_t c = 0; c < count; c += WIDTH)
                copy_row(panel + c * depth + k * WIDTH, right + k * down + c, count - c);
    else
        for (int64_t c = 0; c < count; c++) {
            float *to = panel + c / WIDTH * WIDTH * depth + c % WIDTH;
            _Pragma("GCC unroll 8") for (int64_t k = 0; k < depth; k++)
                to[k * WIDTH] = right[k * down + c * across];
        }
}

/* Each factor comes with its strides. `panel` has room for [depth, PANEL]. A BLAS would rearrange
   `left` too, which costs much beside so few columns. */
WHOLE_VECTORS void multiply(int64_t rows, int64_t depth, int64_t columns, const float *left,
                            int64_t left_down, int64_t left_across, const float *right,
                            int64_t down, int64_t across, const float *bias, float *panel,
                            float *out) {
    for (int64_t first = 0; first < columns; first += PANEL) {
        int64_t count = columns - first < PANEL ? columns - first : PANEL;
        pack(depth, count, right + first * across, down, across, panel);
        for (int64_t r = 0; r < rows; r += ROWS)
            for (int64_t c = 0; c < count; c += WIDTH) {
                vector sums[ROWS][2];
                multiply_tile(ROWS, rows - r, depth, left + r * left_down, left_down, left_across,
                              bias + r, (const vector *)(panel + c * depth), sums);
                UNROLLED(i, ROWS) if (r + i < rows)
                    copy_row(out + (r + i) * columns + first + c, (float *)sums[i], count - c);
            }
    }
}
