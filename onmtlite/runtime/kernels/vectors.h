// What all kernels share: a vector of floats as wide as the processor's, and the division of work.
//
// A kernel takes one struct of 8-byte fields, which `kernels.run` fills in order. Every thread runs the
// kernel and takes items from it. No sum crosses items, so the result does not depend on the threads.
#pragma once
#include <immintrin.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define INF __builtin_inff()

typedef int64_t i64;
typedef struct {
    i64 taken, items;
} Work;

#define FOR_ITEMS(item, work) \
    for (i64 item; (item = __atomic_fetch_add(&(work).taken, 1, __ATOMIC_RELAXED)) < (work).items;)
#define FOR(i, end) for (i64 i = 0; i < (end); i++)
#define FOR_VECTORS(i, end) for (i64 i = 0; i < (end); i += LANES)
#define FOR_ROWS(row, item, rows) \
    for (i64 row = (item) * ROWS_PER_ITEM; row < least(((item) + 1) * ROWS_PER_ITEM, rows); row++)

#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint16_t bf16vec __attribute__((vector_size(2 * LANES)));

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 round_up(i64 size, i64 unit) { return (size + unit - 1) / unit * unit; }
INLINE vec all(float x) { return x - (vec){0}; }
INLINE vec where(ivec is, vec yes, vec no) { return (vec)((is & (ivec)yes) | (~is & (ivec)no)); }

INLINE ivec lanes(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const ivec *)numbers;
}

#ifdef __AVX512F__
// With a NaN, these two give `b`.
INLINE vec larger(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec smaller(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE float sum_of(vec x) { return _mm512_reduce_add_ps(x); }
INLINE float max_of(vec x) { return _mm512_reduce_max_ps(x); }
INLINE int any_above(vec x, float bar) { return _mm512_cmp_ps_mask(x, all(bar), _CMP_NLE_UQ); }
INLINE vec get_some(const float *x, int count) { return _mm512_maskz_loadu_ps((1 << count) - 1, x); }
INLINE void put_some(float *x, int count, vec y) { _mm512_mask_storeu_ps(x, (1 << count) - 1, y); }
#else
INLINE vec larger(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec smaller(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE float sum_of(vec x) {
    __m128 half = _mm256_extractf128_ps(x, 0) + _mm256_extractf128_ps(x, 1);
    return (half[0] + half[2]) + (half[1] + half[3]);
}
INLINE float max_of(vec x) {
    float most = x[0];
    FOR(lane, LANES) most = x[lane] > most ? x[lane] : most;
    return most;
}
INLINE int any_above(vec x, float bar) { return _mm256_movemask_ps(_mm256_cmp_ps(x, all(bar), _CMP_NLE_UQ)); }
INLINE vec get_some(const float *x, int count) { return _mm256_maskload_ps(x, (__m256i)(lanes() < count)); }
INLINE void put_some(float *x, int count, vec y) { _mm256_maskstore_ps(x, (__m256i)(lanes() < count), y); }
#endif

// The first or the second halves of two vectors, lane by lane in turn.
INLINE vec interleave(vec a, vec b, const int half) {
#ifdef __AVX512F__
    return _mm512_permutex2var_ps(a, (__m512i)((lanes() >> 1) + (lanes() & 1) * LANES + half * LANES / 2), b);
#else
    vec low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    return half ? _mm256_permute2f128_ps(low, high, 0x31) : _mm256_permute2f128_ps(low, high, 0x20);
#endif
}

// A square of LANES by LANES words. The strides are in bytes.
INLINE void transpose_square(const void *from, i64 from_stride, void *to, i64 to_stride) {
    vec rows[LANES], next[LANES];
    UNROLLED FOR(i, LANES)
        __builtin_memcpy(rows + i, (const char *)from + i * from_stride, sizeof(vec));
    UNROLLED FOR(round, LANES == 16 ? 4 : 3) {
        UNROLLED FOR(i, LANES)
            next[i] = interleave(rows[i / 2], rows[i / 2 + LANES / 2], i % 2);
        UNROLLED FOR(i, LANES)
            rows[i] = next[i];
    }
    UNROLLED FOR(i, LANES)
        __builtin_memcpy((char *)to + i * to_stride, rows + i, sizeof(vec));
}

// `left` numbers remain in the row. Lanes beyond them read as zero and are not written.
INLINE vec get(const float *x, i64 left) { return left >= LANES ? *(const vec *)x : get_some(x, left); }

INLINE void put(float *x, i64 left, vec y) {
    if (left >= LANES) *(vec *)x = y;
    else put_some(x, left, y);
}

// The same for an array that is float32 or bf16.
INLINE vec get_as(const void *x, int is_bf16, i64 at, i64 left) {
    if (!is_bf16) return get((const float *)x + at, left);
    bf16vec bits = {0};
    if (left >= LANES) __builtin_memcpy(&bits, (const uint16_t *)x + at, sizeof bits);
#ifdef __AVX512F__
    else bits = (bf16vec)_mm256_maskz_loadu_epi16((1 << left) - 1, (const uint16_t *)x + at);
#else
    else
        FOR(lane, left) bits[lane] = ((const uint16_t *)x)[at + lane];
#endif
    return (vec)(__builtin_convertvector(bits, uvec) << 16);
}

INLINE void put_as(void *x, int is_bf16, i64 at, i64 left, vec y) {
    if (!is_bf16) return put((float *)x + at, left, y);
#ifdef __AVX512BF16__
    bf16vec bits = (bf16vec)_mm512_cvtneps_pbh(y);
#else
    uvec wide = (uvec)where(y == y, y, all(__builtin_nanf("")));
    bf16vec bits = __builtin_convertvector((wide + 0x7fff + (wide >> 16 & 1)) >> 16, bf16vec);  // to even
#endif
    if (left >= LANES) __builtin_memcpy((uint16_t *)x + at, &bits, sizeof bits);
    else
        FOR(lane, left) ((uint16_t *)x)[at + lane] = bits[lane];
}

// 2^n × e^r with |r| ≤ ln(2) / 2, where Taylor's series is exact to rounding. NaN stays NaN.
INLINE vec exp_of(vec x) {
    const float rounder = 0x1.8p23f;  // adding it leaves the nearest integer in the last bits
    vec bounded = smaller(all(88), larger(all(-87), x));
    vec shifted = bounded * 1.44269504f + rounder, n = shifted - rounder;
    vec r = bounded - n * 0.693359375f + n * 2.12194440e-4f;
    vec series =
        1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
    return where(x < -87.0f, all(0), series * (vec)(((uvec)shifted + 127) << 23));
}

INLINE vec sigmoid(vec x) { return 1 / (1 + exp_of(-x)); }
