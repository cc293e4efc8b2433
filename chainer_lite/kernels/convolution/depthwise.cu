// Each channel of x has `multiplier` filters of its own. Channels are outermost in x and y.

extern "C" __global__ void convolve_depthwise(
        Sizes sizes, Index count, Index images, Index multiplier,
        const T* x, const T* filters, T* y) {
    const Index i = thread_number();
    if (i >= count) return;
    const Index plane = i / sizes.out_count, filter = plane / images, image = plane % images;
    x += (filter / multiplier * images + image) * sizes.in_count;
    W total = 0;
    each_source(point_at(i % sizes.out_count, sizes.out), sizes, [&](int tap, Index at) {
        total += (at < 0 ? W(0) : W(x[at])) * W(filters[filter * TAPS + tap]);
    });
    y[i] = T(total);
}

extern "C" __global__ void deconvolve_depthwise(
        Sizes sizes, Index count, Index images, Index multiplier,
        const T* y, const T* filters, T* x) {
    const Index i = thread_number();
    if (i >= count) return;
    const Index plane = i / sizes.in_count, channel = plane / images, image = plane % images;
    const Point input = point_at(i % sizes.in_count, sizes.in);
    W total = 0;
    for (Index filter = channel * multiplier; filter < (channel + 1) * multiplier; ++filter) {
        const T* own = y + (filter * images + image) * sizes.out_count;
        each_reader(input, sizes, [&](int tap, Index at) {
            total += W(own[at]) * W(filters[filter * TAPS + tap]);
        });
    }
    x[i] = T(total);
}

// A filter has the blocks of one blockIdx.x.
extern "C" __global__ void weight_gradient_depthwise(
        Sizes sizes, Index images, Index multiplier, const T* x, const T* y, T* filters,
        unsigned* room, unsigned* arrivals) {
    const Index filter = blockIdx.x, terms = images * sizes.out_count;
    x += filter / multiplier * images * sizes.in_count;
    y += filter * terms;
    Several<W, TAPS> totals{};
    for (Index j = blockIdx.y * THREADS + threadIdx.x; j < terms; j += gridDim.y * THREADS) {
        const T* plane = x + j / sizes.out_count * sizes.in_count;
        const W factor = W(y[j]);
        each_source(point_at(j % sizes.out_count, sizes.out), sizes, [&](int tap, Index at) {
            totals[tap] += (at < 0 ? W(0) : W(plane[at])) * factor;
        });
    }
    if (add_across_parts(totals, ThreadGroup{THREADS, 1}, {room, arrivals}) && threadIdx.x == 0) {
        for (int tap = 0; tap < TAPS; ++tap) filters[filter * TAPS + tap] = T(totals[tap]);
    }
}
