// LayerNorm, and RMSNorm, which is LayerNorm with a mean of zero and no bias.
#include "vectors.h"

typedef struct {
    Work blocks;
    const void *x, *weight, *bias;  // the bias may be null
    const void *grad;  // for the backward pass
    void *y;  // or the gradient of x
    float *for_weights;  // [blocks, weight and bias, width] zeros, for the backward pass
    i64 rows, width, centres, is_bf16, weight_is_bf16;
    double eps;
} Norm;

// Writes a row with its mean removed and a unit scale, and returns the factor. Lanes beyond the row are zero.
INLINE float standardize(const Norm *a, i64 row, float *to, const int is_bf16) {
    vec total = all(0), squares = all(0);
    FOR_VECTORS(i, a->width)
        total += *(vec *)(to + i) = get_as(a->x, is_bf16, row * a->width + i, a->width - i);
    float mean = a->centres ? sum_of(total) / a->width : 0;
    FOR_VECTORS(i, a->width) {
        vec x = *(vec *)(to + i) = where(lanes() < (int)(a->width - i), *(vec *)(to + i) - mean, all(0));
        squares += x * x;
    }
    float factor = 1 / _mm_sqrt_ss(_mm_set_ss(sum_of(squares) / a->width + (float)a->eps))[0];
    FOR_VECTORS(i, a->width) *(vec *)(to + i) *= factor;
    return factor;
}

INLINE void norm_block(const Norm *a, i64 block, const int is_bf16) {
    i64 width = a->width, room = round_up(width, LANES);
    _Alignas(64) float unit[room], for_unit[room];
    FOR_ROWS(row, block, a->rows) {
        float factor = standardize(a, row, unit, is_bf16);
        if (!a->grad) {
            FOR_VECTORS(i, width) {
                vec y = *(vec *)(unit + i) * get_as(a->weight, a->weight_is_bf16, i, width - i);
                if (a->bias) y += get_as(a->bias, a->weight_is_bf16, i, width - i);
                put_as(a->y, is_bf16, row * width + i, width - i, y);
            }
            continue;
        }
        vec total = all(0), products = all(0);
        FOR_VECTORS(i, width) {
            i64 left = width - i;
            float *for_weight = a->for_weights + 2 * block * width + i, *for_bias = for_weight + width;
            vec grad = get_as(a->grad, is_bf16, row * width + i, left), own = *(vec *)(unit + i);
            put(for_weight, left, get(for_weight, left) + grad * own);
            put(for_bias, left, get(for_bias, left) + grad);
            total += grad = *(vec *)(for_unit + i) = grad * get_as(a->weight, a->weight_is_bf16, i, left);
            products += grad * own;
        }
        float mean = a->centres ? sum_of(total) / width : 0, along = sum_of(products) / width;
        FOR_VECTORS(i, width)
            put_as(a->y, is_bf16, row * width + i, width - i,
                   (*(vec *)(for_unit + i) - mean - along * *(vec *)(unit + i)) * factor);
    }
}

void norm(Norm *job) {
    Norm a = *job;
    FOR_ITEMS(block, job->blocks) a.is_bf16 ? norm_block(&a, block, 1) : norm_block(&a, block, 0);
}
