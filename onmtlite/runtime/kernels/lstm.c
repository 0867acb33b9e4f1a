// An LSTM cell at one position, for each of some rows. Its gates are: enter, forget, candidate, show.
#include "vectors.h"

INLINE vec tanh_of(vec x) { return 2 * sigmoid(2 * x) - 1; }

typedef struct {
    Work rows;
    float *gates;  // become their activations
    const float *earlier_cell;
    float *cell, *output;
    i64 width;
} Forward;

void lstm_forward(Forward *job) {
    Forward a = *job;
    FOR_ITEMS(row, job->rows)
        FOR_VECTORS(i, a.width) {
            i64 at = row * a.width + i, left = a.width - i;
            vec gates[4];
            FOR(n, 4) {
                float *gate = a.gates + (4 * row + n) * a.width + i;
                put(gate, left, gates[n] = n == 2 ? tanh_of(get(gate, left)) : sigmoid(get(gate, left)));
            }
            vec cell = gates[1] * get(a.earlier_cell + at, left) + gates[0] * gates[2];
            put(a.cell + at, left, cell);
            put(a.output + at, left, gates[3] * tanh_of(cell));
        }
}

typedef struct {
    Work rows;
    float *gates;  // the activations become the gradient of the gates
    const float *earlier_cell, *cell;
    const float *for_output, *for_state;  // the output's gradient from above, and from the next position
    float *for_cell;  // becomes that of the earlier cell
    i64 width;
} Backward;

void lstm_backward(Backward *job) {
    Backward a = *job;
    FOR_ITEMS(row, job->rows)
        FOR_VECTORS(i, a.width) {
            i64 at = row * a.width + i, left = a.width - i, width = a.width;
            float *gates = a.gates + 4 * row * width + i;
            vec enter = get(gates, left), forget = get(gates + width, left);
            vec candidate = get(gates + 2 * width, left), show = get(gates + 3 * width, left);
            vec shown = tanh_of(get(a.cell + at, left)),
                grad = get(a.for_output + at, left) + get(a.for_state + at, left);
            vec for_cell = get(a.for_cell + at, left) + grad * show * (1 - shown * shown);
            put(gates, left, for_cell * candidate * enter * (1 - enter));
            put(gates + width, left, for_cell * get(a.earlier_cell + at, left) * forget * (1 - forget));
            put(gates + 2 * width, left, for_cell * enter * (1 - candidate * candidate));
            put(gates + 3 * width, left, grad * shown * show * (1 - show));
            put(a.for_cell + at, left, for_cell * forget);
        }
}
