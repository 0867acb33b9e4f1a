// Work on each row of a matrix that torch would do in several passes over memory.
#include "vectors.h"

typedef struct {
    Work blocks;
    void *logits;  // become their gradient
    const float *bias, *row_weights;  // or null
    const i64 *targets;
    float *for_bias;  // [blocks, words] zeros, or null
    float *sums;  // [rows, 3]: the target's and the mean logit, less the highest; the softmax's denominator
    i64 rows, words, needs_grad, is_bf16;
    double smoothing;
} CrossEntropy;

INLINE vec logits_at(const CrossEntropy *a, i64 row, i64 i, i64 left, const int is_bf16) {
    vec x = get_as(a->logits, is_bf16, row * a->words + i, left);
    if (a->bias) x += get(a->bias + i, left);
    return x;
}

INLINE void cross_entropy_of_row(const CrossEntropy *a, i64 row, float *for_bias, const int is_bf16) {
    i64 words = a->words, first = row * words, target = a->targets[row];
    vec highest = all(-INF), total = all(0), exps = all(0);
    FOR_VECTORS(i, words) {
        vec x = logits_at(a, row, i, words - i, is_bf16);
        highest = larger(highest, where(lanes() < (int)(words - i), x, highest));
        total += x;
    }
    float most = max_of(highest), *sums = a->sums + 3 * row;
    sums[0] = logits_at(a, row, target, 1, is_bf16)[0] - most;
    sums[1] = sum_of(total) / words - most;
    FOR_VECTORS(i, words) {
        vec e = where(lanes() < (int)(words - i), exp_of(logits_at(a, row, i, words - i, is_bf16) - most),
                      all(0));
        put_as(a->logits, is_bf16, first + i, words - i, e);
        exps += e;
    }
    sums[2] = sum_of(exps);
    if (!a->needs_grad) return;
    float weight = a->row_weights ? a->row_weights[row] : 1, share = weight / sums[2];
    vec of_others = all(weight * a->smoothing / words),
        of_target = of_others + (float)(weight * (1 - a->smoothing));
    FOR_VECTORS(i, words) {
        vec wanted = where(lanes() == (int)(target - i), of_target, of_others);
        vec grad = get_as(a->logits, is_bf16, first + i, words - i) * share - wanted;
        put_as(a->logits, is_bf16, first + i, words - i, grad);
        if (for_bias) put(for_bias + i, words - i, get(for_bias + i, words - i) + grad);
    }
}

void cross_entropy(CrossEntropy *job) {
    CrossEntropy a = *job;
    FOR_ITEMS(block, job->blocks)
        FOR_ROWS(row, block, a.rows) {
            float *for_bias = a.for_bias ? a.for_bias + block * a.words : 0;
            if (a.is_bf16) cross_entropy_of_row(&a, row, for_bias, 1);
            else cross_entropy_of_row(&a, row, for_bias, 0);
        }
}

typedef struct {
    Work rows;
    const void *logits;
    float *log_probs;  // which may be the logits
    i64 words, is_bf16;
} LogSoftmax;

INLINE void log_softmax_of_row(const void *logits, float *log_probs, i64 first, i64 words,
                               const int is_bf16) {
    vec highest = all(-INF), total = all(0);
    FOR_VECTORS(i, words)
        highest = larger(highest, where(lanes() < (int)(words - i),
                                        get_as(logits, is_bf16, first + i, words - i), highest));
    float most = max_of(highest);
    FOR_VECTORS(i, words)
        total += where(lanes() < (int)(words - i),
                       exp_of(get_as(logits, is_bf16, first + i, words - i) - most), all(0));
    float rest = __builtin_logf(sum_of(total));
    FOR_VECTORS(i, words)
        put(log_probs + first + i, words - i, get_as(logits, is_bf16, first + i, words - i) - most - rest);
}

void log_softmax(LogSoftmax *job) {
    LogSoftmax a = *job;
    FOR_ITEMS(row, job->rows) {
        if (a.is_bf16) log_softmax_of_row(a.logits, a.log_probs, row * a.words, a.words, 1);
        else log_softmax_of_row(a.logits, a.log_probs, row * a.words, a.words, 0);
    }
}

typedef struct {
    Work blocks;
    const void *x, *factors, *gate;  // y = x × factors × scale where the gate is not ≤ 0; factors may be null
    void *y;
    i64 rows, width, is_bf16;
    double scale;
} Rectify;

void rectify(Rectify *job) {
    Rectify a = *job;
    FOR_ITEMS(block, job->blocks)
        FOR_ROWS(row, block, a.rows)
            FOR_VECTORS(i, a.width) {
                i64 at = row * a.width + i, left = a.width - i;
                vec y = get_as(a.x, a.is_bf16, at, left) * (float)a.scale;
                if (a.factors) y *= get_as(a.factors, a.is_bf16, at, left);
                put_as(a.y, a.is_bf16, at, left,
                       where(get_as(a.gate, a.is_bf16, at, left) <= 0.0f, all(0), y));
            }
}

typedef struct {
    Work rows;
    const void *x;  // if gated, each row has the gates and then the values
    void *y;
    i64 width, kind, is_gated, is_bf16;
} Activate;

enum { RELU, GELU, GELU_TANH, SWISH };

// To within 1e-7, by formula 7.1.26 of Abramowitz and Stegun.
INLINE vec normal_cdf(vec x) {
    vec t = 1 / (1 + 0.23164189f * larger(x, -x));
    vec series =
        0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
    vec tail = 0.5f * t * series * exp_of(-0.5f * x * x);
    return where(x > 0.0f, 1 - tail, tail);
}

void activate(Activate *job) {
    Activate a = *job;
    FOR_ITEMS(row, job->rows)
        FOR_VECTORS(i, a.width) {
            i64 at = (row * a.width << a.is_gated) + i, left = a.width - i;
            vec x = get_as(a.x, a.is_bf16, at, left);
            if (a.kind == RELU) x = larger(all(0), x);
            else if (a.kind == GELU) x *= normal_cdf(x);
            else if (a.kind == GELU_TANH) x *= sigmoid(1.59576912f * (x + 0.044715f * x * x * x));
            else x *= sigmoid(x);
            if (a.is_gated) x *= get_as(a.x, a.is_bf16, at + a.width, left);
            put_as(a.y, a.is_bf16, row * a.width + i, left, x);
        }
}

typedef struct {
    Work blocks;
    void *projected;  // [rows, 3, width], of which the queries and keys are rotated
    const float *rope;  // [rows, width / 2, cosine and sine]
    i64 rows, width, rope_stride, is_bf16;
    double direction;
} Rotate;

void rotate(Rotate *job) {
    typedef uint64_t pairs __attribute__((vector_size(4 * LANES)));
    Rotate a = *job;
    vec signs = where((lanes() & 1) == 0, all(-a.direction), all(a.direction));
    FOR_ITEMS(block, job->blocks)
        FOR_ROWS(row, block, a.rows)
            FOR_VECTORS(i, a.width) {
                pairs both = (pairs)get(a.rope + row * a.rope_stride + i, a.width - i);
                vec cosines = (vec)(both << 32 | both << 32 >> 32),
                    sines = (vec)(both >> 32 | both >> 32 << 32) * signs;
                FOR(part, 2) {
                    i64 at = (3 * row + part) * a.width + i;
                    vec x = get_as(a.projected, a.is_bf16, at, a.width - i),
                        swapped = (vec)((pairs)x << 32 | (pairs)x >> 32);
                    put_as(a.projected, a.is_bf16, at, a.width - i, x * cosines + swapped * sines);
                }
            }
}

typedef struct {
    Work sentences;
    const float *scores, *totals;  // [sentences, beams, words], and what is added to each beam's
    float *best;  // [sentences, k], in falling order; of equals, the first comes first
    i64 *places;  // in beams × words
    i64 beams, words, k;
} TopK;

void top_k(TopK *job) {
    TopK a = *job;
    FOR_ITEMS(sentence, job->sentences) {
        float *best = a.best + sentence * a.k;
        i64 *places = a.places + sentence * a.k, found = 0;
        FOR(beam, a.beams)
            FOR_VECTORS(i, a.words) {
                i64 row = sentence * a.beams + beam;
                vec x = get(a.scores + row * a.words + i, a.words - i) + a.totals[row];
                if (found == a.k && !any_above(x, best[a.k - 1])) continue;
                FOR(lane, least(LANES, a.words - i)) {
                    if (found == a.k && x[lane] <= best[a.k - 1]) continue;
                    i64 rank = found < a.k ? found++ : a.k - 1;
                    for (; rank && !(x[lane] <= best[rank - 1]); rank--)
                        best[rank] = best[rank - 1], places[rank] = places[rank - 1];
                    best[rank] = x[lane], places[rank] = beam * a.words + i + lane;
                }
            }
    }
}
