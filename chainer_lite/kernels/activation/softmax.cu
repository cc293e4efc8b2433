__device__ Exponentials exponentials(const Row& row, const T* x) {
    return row.sum([&](Index, Index at) { return Exponentials{W(x[at]), 1}; });
}

extern "C" __global__ void softmax(Rows rows, Index is_log, const T* x, T* y) {
    const Row row(rows);
    const Exponentials all = exponentials(row, x);
    const W log_sum = log(all.sum), share = 1 / all.sum;
    row.each([&](Index, Index at) {
        const W gap = below(all.top, W(x[at]));
        y[at] = T(is_log ? gap - log_sum : exp(gap) * share);
    });
}

extern "C" __global__ void softmax_gradient(
        Rows rows, Index is_log, const T* gy, const T* y, T* gx) {
    const Row row(rows);
    const W total = row.sum([&](Index, Index at) { return W(gy[at]) * (is_log ? 1 : W(y[at])); });
    row.each([&](Index, Index at) {
        gx[at] = T(is_log ? W(gy[at]) - exp(W(y[at])) * total : W(y[at]) * (W(gy[at]) - total));
    });
}

// `I` is the type of the labels. A weight is 0 for an ignored label, and NaN for a bad one.

struct Labels {
    Index count, classes, can_ignore, ignored;

    __device__ bool counts(I label) const { return !can_ignore || Index(label) != ignored; }
    __device__ bool is_class(I label) const { return 0 <= Index(label) && Index(label) < classes; }
};

// Without a divisor, it is the number of labels that count: `*counted`, or else counted here.
extern "C" __global__ void label_weights(
        Labels labels, const I* t, const W* class_weight, Index divisor, const double* counted,
        W* weights) {
    if (!divisor && counted) {
        divisor = *counted;
    } else if (!divisor) {
        for (Index j = threadIdx.x; j < labels.count; j += THREADS) divisor += labels.counts(t[j]);
        divisor = ThreadGroup{THREADS, 1}.total(divisor);
    }
    const Index i = thread_number();
    if (i >= labels.count) return;
    if (!labels.counts(t[i])) weights[i] = 0;
    else if (!labels.is_class(t[i])) weights[i] = NOT_A_NUMBER;
    else weights[i] = (class_weight ? class_weight[t[i]] : 1) / W(divisor);
}

extern "C" __global__ void cross_entropy(
        Rows rows, const T* x, const I* t, const W* weights, W* losses, W* probabilities) {
    const Row row(rows);
    const Exponentials all = exponentials(row, x);
    const W share = 1 / all.sum;
    row.each([&](Index, Index at) { probabilities[at] = exp(below(all.top, W(x[at]))) * share; });
    if (!row.is_leader()) return;
    const Index label = t[row.number];
    W loss = weights[row.number];
    if (loss != 0 && 0 <= label && label < row.length) {
        loss *= log(all.sum) - below(all.top, W(x[row.first + label * row.step]));
    }
    losses[row.number] = loss;
}

// `gy_step` is 0 if the losses were summed.
extern "C" __global__ void cross_entropy_gradient(
        Rows rows, const W* probabilities, const I* t, const W* weights, const T* gy, Index gy_step,
        T* gx) {
    const Row row(rows);
    if (!row.length) return;
    const Index label = t[row.number];
    const W weight = weights[row.number], scale = weight * W(gy[row.number * gy_step]);
    row.each([&](Index j, Index at) {
        gx[at] = T(weight == 0 ? W(0) : (probabilities[at] - (j == label)) * scale);
    });
}
