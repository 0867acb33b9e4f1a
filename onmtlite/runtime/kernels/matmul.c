// x @ weight.T with a weight that was packed once, in float32 or int8.
//
// The packed weight is [outputs / PANEL, depth, PANEL] words. A word is one float, or four int8 inputs.
#include "vectors.h"

enum {
    VECTORS = LANES / 4,  // a tile's sums fill three quarters of the registers
    TILE_ROWS = 6,
    PANEL = VECTORS * LANES,
    STRETCH = 256,  // of a panel's depth, which stays in the cache for all rows
    BLOCK_WORDS = 1 << 16,  // of x, which stay in the cache for all panels
};

const i64 panel_width = PANEL;

typedef struct {
    Work panels;
    const int32_t *weight;
    i64 outputs, depth, output_stride, depth_stride;
    int32_t *packed;
} Pack;

void pack(Pack *job) {
    Pack a = *job;
    FOR_ITEMS(panel, job->panels) {
        const int32_t *from = a.weight + panel * PANEL * a.output_stride;
        int32_t *to = a.packed + panel * PANEL * a.depth;
        i64 width = least(PANEL, a.outputs - panel * PANEL);
        if (width < PANEL) __builtin_memset(to, 0, 4 * PANEL * a.depth);
        if (a.output_stride == 1) {
            FOR(k, a.depth) __builtin_memcpy(to + k * PANEL, from + k * a.depth_stride, 4 * width);
            continue;
        }
        for (i64 first = 0; first < a.depth; first += 64)
            FOR(n, width) for (i64 k = first; k < least(first + 64, a.depth); k++)
                to[k * PANEL + n] = from[n * a.output_stride + k * a.depth_stride];
    }
}

// Adds to each lane the products of four unsigned with four signed bytes.
INLINE ivec add_products(ivec sums, ivec x, ivec weight) {
#if defined(__AVX512VNNI__)
    return (ivec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)x, (__m512i)weight);
#elif defined(__AVX512F__)
    return sums + (ivec)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)x, (__m512i)weight), _mm512_set1_epi16(1));
#else
    return sums + (ivec)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)x, (__m256i)weight), _mm256_set1_epi16(1));
#endif
}

typedef struct {
    const float *x, *weight, *next_weight, *start;
    const float *row_scales, *scales;  // for int8
    const int32_t *offsets;
    float *y;
    i64 depth, width, x_stride, start_stride, y_stride;
} Tile;

INLINE void multiply_rows(const Tile *t, const int rows, const int is_int8) {
    vec sums[TILE_ROWS][VECTORS] = {0};
    FOR(k, t->depth) {
        const vec *weight = (const vec *)(t->weight + k * PANEL);
        __builtin_prefetch(t->next_weight + k * 16, 0, 2);
        _Pragma("GCC unroll 6") FOR(row, rows) {
            const float *x = t->x + row * t->x_stride + k;
            _Pragma("GCC unroll 4") FOR(v, VECTORS)
                sums[row][v] = is_int8 ? (vec)add_products((ivec)sums[row][v], (ivec)all(*x), (ivec)weight[v])
                                       : sums[row][v] + *x * weight[v];
        }
    }
    _Pragma("GCC unroll 6") FOR(row, rows) _Pragma("GCC unroll 4") FOR(v, VECTORS) {
        i64 at = v * LANES, left = t->width - at;
        if (left <= 0) continue;
        vec y = sums[row][v];
        if (is_int8) {
            ivec exact = (ivec)y - (ivec)get((const float *)t->offsets + at, left);
            y = __builtin_convertvector(exact, vec) * get(t->scales + at, left) * t->row_scales[row];
        }
        if (t->start) y += get(t->start + row * t->start_stride + at, left);
        put(t->y + row * t->y_stride + at, left, y);
    }
}

static void multiply_tile(const Tile *t, int rows, int is_int8) {
#define CASE(n) case n: return is_int8 ? multiply_rows(t, n, 1) : multiply_rows(t, n, 0);
    switch (rows) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) }
}

// Writes levels from 1 to 255, where 128 is zero, and returns the size of one level.
static float quantize(const float *x, i64 width, uint8_t *levels) {
    typedef uint8_t bytes __attribute__((vector_size(LANES), aligned(1), may_alias));
    vec peaks = all(1e-20f);
    FOR_VECTORS(i, width) peaks = larger(peaks, (vec)((ivec)get(x + i, width - i) & 0x7fffffff));
    float peak = max_of(peaks);
    FOR_VECTORS(i, width) {
        ivec rounded = __builtin_convertvector(get(x + i, width - i) * (127 / peak) + 128.5f, ivec);
        *(bytes *)(levels + i) = __builtin_convertvector(rounded, bytes);
    }
    return peak / 127;
}

typedef struct {
    Work parts;  // of the panels
    const float *x, *packed;
    const float *scales;  // [outputs] for int8, or null
    const int32_t *offsets;  // [outputs]: the sums for an input of zeros
    const float *start;  // added to the result, which it may be; or null
    float *y;
    i64 rows, inputs, outputs, x_stride, start_stride;
} Matmul;

void matmul(Matmul *job) {
    Matmul a = *job;
    int is_int8 = a.scales != 0;
    i64 depth = is_int8 ? (a.inputs + 3) / 4 : a.inputs, stretch = is_int8 ? depth : STRETCH;
    i64 panels = (a.outputs + PANEL - 1) / PANEL, block = round_up(BLOCK_WORDS / least(depth, 1024), TILE_ROWS);
    i64 level_stride = round_up(depth, LANES), level_rows = is_int8 ? least(block, a.rows) : 1;
    float levels[level_rows * (is_int8 ? level_stride : 1)], row_scales[level_rows];
    FOR_ITEMS(part, job->parts) for (i64 top = 0; top < a.rows; top += block) {
        i64 rows = least(block, a.rows - top), tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
        const float *x = a.x + top * a.x_stride;
        if (is_int8)
            FOR(row, rows)
                row_scales[row] = quantize(x + row * a.x_stride, a.inputs, (uint8_t *)(levels + row * level_stride));
        for (i64 panel = panels * part / a.parts.items; panel < panels * (part + 1) / a.parts.items; panel++)
            for (i64 k = 0; k < depth; k += stretch) FOR(number, tiles) {
                i64 row = rows * number / tiles, column = panel * PANEL;
                Tile t = {.depth = least(stretch, depth - k), .width = a.outputs - column, .y_stride = a.outputs};
                t.x_stride = is_int8 ? level_stride : a.x_stride;
                t.x = (is_int8 ? levels : x) + row * t.x_stride + k;
                t.weight = a.packed + (panel * depth + k) * PANEL;
                t.next_weight = t.weight + t.depth * (PANEL + number % (PANEL / 16) * 16);  // a share for each tile
                t.y = a.y + (top + row) * a.outputs + column;
                if (k) t.start = t.y, t.start_stride = a.outputs;
                else if (a.start) t.start = a.start + (top + row) * a.start_stride + column, t.start_stride = a.start_stride;
                if (is_int8) t.row_scales = row_scales + row, t.scales = a.scales + column, t.offsets = a.offsets + column;
                multiply_tile(&t, rows * (number + 1) / tiles - row, is_int8);
            }
    }
}
