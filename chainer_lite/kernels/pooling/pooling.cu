// Each thread has one element of the result. All arrays have their planes in the same order.

extern "C" __global__ void max_pool(Sizes sizes, Index count, const T* x, T* y, int* taps) {
    const Index i = thread_number();
    if (i >= count) return;
    x += i / sizes.out_count * sizes.in_count;
    W best = -INFINITE;
    int best_tap = 0;
    each_source(point_at(i % sizes.out_count, sizes.out), sizes, [&](int tap, Index at) {
        const W value = at < 0 ? -INFINITE : W(x[at]);
        if (!(value <= best) && best == best) best = value, best_tap = tap;  // the first NaN wins
    });
    y[i] = T(best);
    taps[i] = best_tap;
}

extern "C" __global__ void pick(Sizes sizes, Index count, const T* x, const int* taps, T* y) {
    const Index i = thread_number();
    if (i >= count) return;
    x += i / sizes.out_count * sizes.in_count;
    const int chosen = taps[i];
    W value = NOT_A_NUMBER;
    each_source(point_at(i % sizes.out_count, sizes.out), sizes, [&](int tap, Index at) {
        if (tap == chosen) value = at < 0 ? W(0) : W(x[at]);
    });
    y[i] = T(value);
}

extern "C" __global__ void place(Sizes sizes, Index count, const T* y, const int* taps, T* x) {
    const Index i = thread_number();
    if (i >= count) return;
    const Index first = i / sizes.in_count * sizes.out_count;
    W total = 0;
    each_reader(point_at(i % sizes.in_count, sizes.in), sizes, [&](int tap, Index at) {
        const int chosen = taps[first + at];
        if (chosen == tap) total += W(y[first + at]);
        else if (chosen < 0 || chosen >= TAPS) total = NOT_A_NUMBER;
    });
    x[i] = T(total);
}

extern "C" __global__ void sum_pool(Sizes sizes, Index count, const T* x, T* y, double scale) {
    const Index i = thread_number();
    if (i >= count) return;
    x += i / sizes.out_count * sizes.in_count;
    W total = 0;
    each_source(point_at(i % sizes.out_count, sizes.out), sizes, [&](int, Index at) {
        if (at >= 0) total += W(x[at]);
    });
    y[i] = T(total * W(scale));
}

extern "C" __global__ void spread(Sizes sizes, Index count, const T* y, T* x, double scale) {
    const Index i = thread_number();
    if (i >= count) return;
    y += i / sizes.in_count * sizes.out_count;
    W total = 0;
    each_reader(point_at(i % sizes.in_count, sizes.in), sizes, [&](int, Index at) {
        total += W(y[at]);
    });
    x[i] = T(total * W(scale));
}
