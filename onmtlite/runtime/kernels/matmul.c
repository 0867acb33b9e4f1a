// x @ weight.T with a weight that was packed once, in float32, bf16 or int8.
//
// The packed weight is [outputs / PANEL, depth, PANEL] words. A word is one float, two bf16 or four int8
// inputs.
#include "vectors.h"

enum {
    VECTORS = LANES / 4,  // a tile's sums fill three quarters of the registers
    TILE_ROWS = 6,
    PANEL = VECTORS * LANES,
    STRETCH = 256,  // of a panel's depth, which stays in the cache for all rows
    BLOCK_WORDS = 1 << 16,  // of x, which stay in the cache for all panels
};

enum { INT8 = 1, BF16 = 2, FLOAT32 = 4 };  // bytes

const i64 panel_width = PANEL;

INLINE i64 words_for(i64 numbers, i64 type) { return (numbers * type + 3) / 4; }
INLINE vec all_words(const float *word) {
    return (vec)(*(const int32_t __attribute__((may_alias)) *)word + (ivec){0});
}

typedef struct {
    Work panels;
    const void *weight;
    i64 outputs, inputs, output_stride, input_stride, type;
    float *packed;
} Pack;

// Word `k` of LANES adjacent rows of a transposed matrix, whose inputs are `stride` apart.
INLINE vec words_across(const void *x, int is_bf16, i64 k, i64 stride, i64 inputs, i64 row, i64 left) {
    if (!is_bf16) return get((const float *)x + k * stride + row, left);
    uvec words = (uvec)get_as(x, 1, 2 * k * stride + row, left) >> 16;
    if (2 * k + 1 < inputs) words |= (uvec)get_as(x, 1, (2 * k + 1) * stride + row, left);
    return (vec)words;
}

void pack(Pack *job) {
    Pack a = *job;
    i64 depth = words_for(a.inputs, a.type), each = 4 / a.type, stride = a.output_stride * a.type;
    FOR_ITEMS(panel, job->panels) {
        const char *from = (const char *)a.weight + panel * PANEL * stride;
        float *to = a.packed + panel * PANEL * depth;
        i64 width = least(PANEL, a.outputs - panel * PANEL), done = 0;
        if (a.output_stride == 1 && a.type != INT8) {
            FOR(k, depth)
                FOR_VECTORS(n, PANEL)
                    *(vec *)(to + k * PANEL + n) =
                        n < width
                            ? words_across(from, a.type == BF16, k, a.input_stride, a.inputs, n, width - n)
                            : all(0);
            continue;
        }
        if (a.input_stride == 1 && width == PANEL) done = a.inputs / each / LANES * LANES;
        FOR_VECTORS(n, PANEL)
            FOR_VECTORS(k, done)
                transpose_square(from + n * stride + 4 * k, stride, to + k * PANEL + n, 4 * PANEL);
        __builtin_memset(to + done * PANEL, 0, 4 * PANEL * (depth - done));
        FOR(n, width)
            for (i64 k = done; k < depth; k++)
                FOR(i, least(each, a.inputs - k * each))
                    FOR(byte, a.type)
                        ((char *)(to + k * PANEL + n))[i * a.type + byte] =
                            from[n * stride + (k * each + i) * a.input_stride * a.type + byte];
    }
}

// Adds to each lane the products of its numbers. In int8, those of `x` are unsigned.
INLINE vec add_products(vec sums, vec x, vec weight, const int type) {
    if (type == FLOAT32) return sums + x * weight;
#ifdef __AVX512BF16__
    if (type == BF16) return _mm512_dpbf16_ps(sums, (__m512bh)x, (__m512bh)weight);
#else
    if (type == BF16) {
        sums += (vec)((uvec)x & 0xffff0000) * (vec)((uvec)weight & 0xffff0000);
        return sums + (vec)((uvec)x << 16) * (vec)((uvec)weight << 16);
    }
#endif
#if defined(__AVX512VNNI__)
    return (vec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)x, (__m512i)weight);
#elif defined(__AVX512F__)
    ivec products =
        (ivec)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)x, (__m512i)weight), _mm512_set1_epi16(1));
    return (vec)((ivec)sums + products);
#else
    ivec products =
        (ivec)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)x, (__m256i)weight), _mm256_set1_epi16(1));
    return (vec)((ivec)sums + products);
#endif
}

typedef struct {
    Work parts;  // of the panels, or of the rows
    const void *x;
    const float *packed;
    const float *scales;  // [outputs] for int8
    const int32_t *offsets;  // [outputs] for int8: the sums for an input of zeros
    const void *start;  // added to the result: [outputs], or [rows, outputs]; or null
    void *y;
    i64 type, rows, inputs, outputs, x_stride, start_stride;
    i64 x_is_bf16, start_is_bf16, y_is_bf16, accumulates, splits_rows;
    i64 is_transposed;  // then `x_stride` is its inputs', `x` has the weight's type, and `y` is float32
} Matmul;

typedef struct {
    const float *x, *weight, *next_weight, *row_scales;
    i64 row, column, depth, x_stride, is_first;
} Tile;

INLINE void multiply_rows(const Matmul *restrict a, const Tile *restrict t, const int rows, const int type,
                          const int is_transposed) {
    vec sums[TILE_ROWS][VECTORS] = {0};
    FOR(k, t->depth) {
        const vec *weight = (const vec *)(t->weight + k * PANEL);
        __builtin_prefetch(t->next_weight + k * 16, 0, 2);
        UNROLLED FOR(row, rows) {
            vec x = all_words(t->x + (is_transposed ? k * t->x_stride + row : row * t->x_stride + k));
            UNROLLED FOR(v, VECTORS)
                sums[row][v] = add_products(sums[row][v], x, weight[v], type);
        }
    }
    UNROLLED FOR(row, rows)
        UNROLLED FOR(v, VECTORS) {
            i64 column = t->column + v * LANES, left = a->outputs - column;
            if (left <= 0) continue;
            vec y = sums[row][v];
            if (type == INT8) {
                ivec exact = (ivec)y - (ivec)get((const float *)a->offsets + column, left);
                y = __builtin_convertvector(exact, vec) * get(a->scales + column, left) * t->row_scales[row];
            }
            i64 at = (t->row + row) * a->outputs + column,
                start_at = (t->row + row) * a->start_stride + column;
            int may_be_bf16 = type == BF16 && !is_transposed;
            if (t->is_first && a->start)
                y += get_as(a->start, may_be_bf16 && a->start_is_bf16, start_at, left);
            if (!t->is_first || a->accumulates) y += get_as(a->y, may_be_bf16 && a->y_is_bf16, at, left);
            put_as(a->y, may_be_bf16 && a->y_is_bf16, at, left, y);
        }
}

static void multiply_tile(const Matmul *a, const Tile *t, int rows) {
#define CASE(n) \
    case n: \
        if (a->is_transposed && a->type == BF16) return multiply_rows(a, t, n, BF16, 1); \
        if (a->is_transposed) return multiply_rows(a, t, n, FLOAT32, 1); \
        if (a->type == FLOAT32) return multiply_rows(a, t, n, FLOAT32, 0); \
        return a->type == BF16 ? multiply_rows(a, t, n, BF16, 0) : multiply_rows(a, t, n, INT8, 0);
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

// Between stretches, sums rest in `y`, which must then be float32.
INLINE i64 stretch_of(const Matmul *a) {
    return a->type == FLOAT32 || a->is_transposed ? STRETCH : round_up(words_for(a->inputs, a->type), LANES);
}

static void multiply_block(const Matmul *a, i64 top, i64 rows, i64 first_panel, i64 end_panel) {
    i64 depth = words_for(a->inputs, a->type), stretch = stretch_of(a);
    int converts =
        a->type != FLOAT32 && !a->is_transposed && (!a->x_is_bf16 || (a->inputs | a->x_stride) % 2);
    i64 x_stride = converts ? round_up(depth, LANES) : a->x_stride >> a->x_is_bf16;
    _Alignas(64) float converted[converts ? rows * x_stride : 1], row_scales[rows];
    const float *x = converts ? converted : (const float *)a->x + top * x_stride;
    if (converts)
        FOR(row, rows) {
            i64 from = (top + row) * a->x_stride;
            float *to = converted + row * x_stride;
            if (a->type == INT8)
                row_scales[row] = quantize((const float *)a->x + from, a->inputs, (uint8_t *)to);
            else
                FOR_VECTORS(i, a->inputs)
                    put_as(to, 1, i, LANES, get_as(a->x, a->x_is_bf16, from + i, a->inputs - i));
        }
    i64 tiles = (rows + TILE_ROWS - 1) / TILE_ROWS, strip_width = round_up(rows, LANES) | LANES;
    _Alignas(64) float strip[a->is_transposed ? stretch * strip_width : 1];
    for (i64 k = 0; k < depth; k += stretch) {
        if (a->is_transposed)
            FOR(i, least(stretch, depth - k))
                FOR_VECTORS(row, rows)
                    *(vec *)(strip + i * strip_width + row) = words_across(
                        a->x, a->x_is_bf16, k + i, a->x_stride, a->inputs, top + row, rows - row);
        for (i64 panel = first_panel; panel < end_panel; panel++)
            for (i64 number = 0, row = 0; number < tiles; number++) {
                // All tiles but the last two are full, and none is very small.
                i64 height = number == tiles - 2 ? (rows - row + 1) / 2 : least(TILE_ROWS, rows - row);
                Tile t = {.row = top + row,
                          .column = panel * PANEL,
                          .depth = least(stretch, depth - k),
                          .is_first = !k};
                t.x = x + row * x_stride + k, t.x_stride = x_stride, t.row_scales = row_scales + row;
                if (a->is_transposed) t.x = strip + row, t.x_stride = strip_width;
                t.weight = a->packed + (panel * depth + k) * PANEL;
                // Each tile fetches a share of the next panel.
                t.next_weight = t.weight + depth * PANEL + t.depth * (number % (PANEL / 16) * 16);
                multiply_tile(a, &t, height);
                row += height;
            }
    }
}

void matmul(Matmul *job) {
    Matmul a = *job;
    i64 panels = (a.outputs + PANEL - 1) / PANEL, parts = a.parts.items;
    i64 block = round_up(1 + BLOCK_WORDS / stretch_of(&a), TILE_ROWS);
    FOR_ITEMS(part, job->parts) {
        i64 top = 0, bottom = a.rows, left = 0, right = panels;
        if (a.splits_rows) top = a.rows * part / parts, bottom = a.rows * (part + 1) / parts;
        else left = panels * part / parts, right = panels * (part + 1) / parts;
        for (; top < bottom; top += block) multiply_block(&a, top, least(block, bottom - top), left, right);
    }
}
