// Without x, it makes only the mask.
extern "C" __global__ void dropout(
        Index count, Dropping dropping, double boost, const T* x, T* y, T* mask) {
    const Index i = thread_number();
    if (i >= count) return;
    const T factor = T(dropping.keeps(i) ? W(boost) : W(0));
    mask[i] = factor;
    if (x) y[i] = T(W(x[i]) * W(factor));
}
