/* `looked_up`: each lane takes the number of `table` that it names. */

#include "tile.h"

#if defined __FMA__ && (defined __AVX512VL__ || defined __AVX2__ && !defined __AVX512F__)
#include <immintrin.h>

static inline vector looked_up(const vector *table, places wanted) {
#if defined __AVX512F__
    return _mm512_permutexvar_ps((__m512i)wanted, *table);
#elif defined __znver2__ || defined __znver3__
    /* These are slow to move numbers between a vector's halves. So each half of the table is copied
       into both, and searched by bytes. A negative place gives zero. */
    places bytes = (wanted & 3) * 0x04040404 + 0x03020100, upper = wanted > 3, found = {0};
    UNROLLED(half, 2) {
        __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + half));
        found |= (places)_mm256_shuffle_epi8(twice, (__m256i)(bytes | (half ? ~upper : upper)));
    }
    return (vector)found;
#else
    return _mm256_permutevar8x32_ps(*table, (__m256i)wanted);
#endif
}

#else /* Compilers go lane by lane here, which halves the speed of small dreams. */

static inline vector looked_up(const vector *table, places wanted) {
    vector found;
    for (int i = 0; i < LANES; i++) found[i] = (*table)[wanted[i]];
    return found;
}

#endif
