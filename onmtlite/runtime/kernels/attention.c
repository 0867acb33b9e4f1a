// Attention straight over packed tokens: for whole short sequences, and for one decoding step.
#include "vectors.h"

enum { TILE = 8 };  // rows of a small matmul; LANES is a multiple of it

// c[rows, width] = a @ b. `a` has any strides. Rows and width are padded to TILE and LANES.
static void multiply(const float *a, i64 row_stride, i64 depth_stride, const float *b, float *c, i64 rows,
                     i64 depth, i64 width) {
    for (i64 top = 0; top < rows; top += TILE)
        FOR_VECTORS(column, width) {
            vec sums[TILE] = {0};
            FOR(k, depth) UNROLLED
                FOR(row, TILE)
                    sums[row] += a[(top + row) * row_stride + k * depth_stride] *
                                 *(const vec *)(b + k * width + column);
            UNROLLED FOR(row, TILE)
                *(vec *)(c + (top + row) * width + column) = sums[row];
        }
}

// Where one head of one sequence lies in a packed tensor.
typedef struct {
    i64 first, stride, rows, size, is_bf16;
} Head;

// Into floats whose rows and columns are padded with zeros to whole vectors.
static void read_head(const void *x, Head head, float *to) {
    i64 width = round_up(head.size, LANES);
    FOR(row, round_up(head.rows, LANES))
        FOR_VECTORS(i, width)
            *(vec *)(to + row * width + i) =
                row < head.rows ? get_as(x, head.is_bf16, head.first + row * head.stride + i, head.size - i)
                                : all(0);
}

static void write_head(void *x, Head head, const float *from) {
    i64 width = round_up(head.size, LANES);
    FOR(row, head.rows)
        FOR_VECTORS(i, width)
            put_as(x, head.is_bf16, head.first + row * head.stride + i, head.size - i,
                   *(vec *)(from + row * width + i));
}

static void transpose(const float *x, i64 rows, i64 columns, float *to) {
    FOR_VECTORS(top, rows)
        FOR_VECTORS(left, columns)
            transpose_square(x + top * columns + left, 4 * columns, to + left * rows + top, 4 * rows);
}

typedef struct {
    Work heads_of_sequences;
    const void *query, *keys, *values;
    void *context;  // or its gradient, if the next three are given
    void *for_query, *for_keys, *for_values;  // laid out like the first three
    const int32_t *query_bounds, *key_bounds;
    const float *mask;  // dropout's, with LANES to spare; or null
    i64 mask_size;  // for each item
    i64 heads, size, query_stride, key_stride, is_causal, is_bf16;
    double scale;
} Attend;

// Scores are held as [keys, queries], so that the softmax needs no sum across lanes.
static void softmax(float *scores, i64 keys, i64 queries, float scale, int is_causal) {
    FOR_VECTORS(t, queries) {
        vec most = all(-INF), total = all(0);
        FOR(s, keys) {
            vec *score = (vec *)(scores + s * queries + t);
            *score = where(lanes() + (int)t >= (int)(is_causal ? s : 0), *score * scale, all(-INF));
            most = larger(most, *score);
        }
        FOR(s, keys)
            total += *(vec *)(scores + s * queries + t) = exp_of(*(vec *)(scores + s * queries + t) - most);
        total = 1 / total;
        FOR(s, keys) *(vec *)(scores + s * queries + t) *= total;
    }
}

// The backward pass works the weights out again, which costs less than keeping them.
void attend(Attend *job) {
    Attend a = *job;
    FOR_ITEMS(item, job->heads_of_sequences) {
        i64 sequence = item / a.heads, column = item % a.heads * a.size, all_heads = a.heads * a.size;
        i64 first_query = a.query_bounds[sequence], T = a.query_bounds[sequence + 1] - first_query;
        i64 first_key = a.key_bounds[sequence], S = a.key_bounds[sequence + 1] - first_key;
        Head of_query = {first_query * a.query_stride + column, a.query_stride, T, a.size, a.is_bf16};
        Head of_keys = {first_key * a.key_stride + column, a.key_stride, S, a.size, a.is_bf16};
        Head of_context = {first_query * all_heads + column, all_heads, T, a.size, a.is_bf16};
        i64 t_room = round_up(T, LANES), s_room = round_up(S, LANES), d = round_up(a.size, LANES);
        _Alignas(64) float query[t_room * d], keys[s_room * d], values[s_room * d], transposed[d * t_room],
            weights[s_room * t_room], result[(t_room + s_room) * d];
        const float *mask = a.mask ? a.mask + item * a.mask_size : 0;

        read_head(a.query, of_query, query);
        read_head(a.keys, of_keys, keys);
        read_head(a.values, of_keys, values);
        transpose(query, t_room, d, transposed);
        multiply(keys, d, 1, transposed, weights, S, d, t_room);
        softmax(weights, S, t_room, a.scale, a.is_causal);
        if (!a.for_query) {
            if (mask)
                FOR(s, S)
                    FOR_VECTORS(t, T) *(vec *)(weights + s * t_room + t) *= *(vec *)(mask + s * T + t);
            multiply(weights, 1, t_room, values, result, T, S, d);
            write_head(a.context, of_context, result);
            continue;
        }

        _Alignas(64) float grad[t_room * d], for_scores[s_room * t_room];
        read_head(a.context, of_context, grad);
        transpose(grad, t_room, d, transposed);
        multiply(values, d, 1, transposed, for_scores, S, d, t_room);
        FOR_VECTORS(t, T) {
            vec mean = all(0);
            FOR(s, S) {
                vec *own = (vec *)(for_scores + s * t_room + t);
                if (mask) *own *= *(vec *)(mask + s * T + t);
                mean += *own * *(vec *)(weights + s * t_room + t);
            }
            FOR(s, S) {
                vec *own = (vec *)(for_scores + s * t_room + t), *weight = (vec *)(weights + s * t_room + t);
                *own = (*own - mean) * *weight * (float)a.scale;
                if (mask) *weight *= *(vec *)(mask + s * T + t);
            }
        }
        multiply(weights, t_room, 1, grad, result, S, T, d);
        write_head(a.for_values, of_keys, result);
        multiply(for_scores, t_room, 1, query, result, S, T, d);
        write_head(a.for_keys, of_keys, result);
        multiply(for_scores, 1, t_room, keys, result, T, S, d);
        write_head(a.for_query, of_query, result);
    }
}

typedef struct {
    Work rows;
    const void *query;
    void *cache;  // [slots, keys and values, heads × size]
    const i64 *slots;  // [groups, longest]: those that each group of rows attends to, and then -1
    const float *bias;  // [heads, longest], or null
    void *context;
    i64 group_size, longest, heads, size, query_stride, is_bf16;
    i64 stores;  // the keys and values that follow each query, in the last of its slots
    double scale;
} AttendOnce;

// Each slot is read from end to end, for all heads at once, as the cache of all rows is far from the core.
INLINE void attend_row(const AttendOnce *a, i64 row, const int is_bf16, const i64 size) {
    const i64 *slots = a->slots + row / a->group_size * a->longest;
    i64 heads = a->heads, width = heads * size, count = 0;
    while (count < a->longest && slots[count] >= 0) count++;
    i64 bytes = is_bf16 ? 2 : 4;
    if (a->stores)
        __builtin_memcpy((char *)a->cache + slots[count - 1] * 2 * width * bytes,
                         (const char *)a->query + (row * a->query_stride + width) * bytes, 2 * width * bytes);
    i64 room = round_up(count, LANES), head_room = round_up(size, LANES);
    _Alignas(64) float weights[heads * room], query[heads * head_room];
    FOR(head, heads)
        FOR_VECTORS(i, size)
            *(vec *)(query + head * head_room + i) =
                get_as(a->query, is_bf16, row * a->query_stride + head * size + i, size - i) *
                (float)a->scale;
    FOR(s, count)
        FOR(head, heads) {
            vec products = all(0);
            FOR_VECTORS(i, size) {
                i64 at = slots[s] * 2 * width + head * size + i;
                products += *(vec *)(query + head * head_room + i) * get_as(a->cache, is_bf16, at, size - i);
                __builtin_prefetch((const char *)a->cache + (at + width) * bytes);  // the value
            }
            weights[head * room + s] = sum_of(products);
        }
    FOR(head, heads) {
        vec *scores = (vec *)(weights + head * room), most = all(-INF), total = all(0);
        FOR_VECTORS(s, count) {
            if (a->bias) scores[s / LANES] += get(a->bias + head * a->longest + s, count - s);
            scores[s / LANES] = where(lanes() < (int)(count - s), scores[s / LANES], all(-INF));
            most = larger(most, scores[s / LANES]);
        }
        FOR(n, room / LANES) total += scores[n] = exp_of(scores[n] - max_of(most));
        float share = 1 / sum_of(total);
        for (i64 first = 0; first < size; first += 4 * LANES) {
            vec context[4] = {0};
            i64 at = head * size + first, left = size - first;
            FOR(s, count) UNROLLED
                FOR(v, 4)
                    if (v * LANES < left)
                        context[v] += weights[head * room + s] *
                                      get_as(a->cache, is_bf16, (slots[s] * 2 + 1) * width + at + v * LANES,
                                             left - v * LANES);
            UNROLLED FOR(v, 4)
                if (v * LANES < left)
                    put_as(a->context, is_bf16, row * width + at + v * LANES, left - v * LANES,
                           context[v] * share);
        }
    }
}

void attend_once(AttendOnce *job) {
    AttendOnce a = *job;
    FOR_ITEMS(row, job->rows) {
        if (!a.is_bf16 && a.size == 64) attend_row(&a, row, 0, 64);  // the usual head, unrolled
        else attend_row(&a, row, a.is_bf16, a.size);
    }
}
