// Channels are outermost, so x is a matrix with a row for each channel, `x_pitch` apart.
// The columns have a row for each tap of each channel, and a column for each output of each image.

// Fills `width` columns, from the `first` on.
extern "C" __global__ void unfold(
        Sizes sizes, Index channels, Index first, Index width,
        const T* __restrict__ x, Index x_pitch, T* __restrict__ columns, Index pitch) {
    const Index channel = thread_number() / width, column = thread_number() % width;
    if (channel >= channels) return;
    const Index image = (first + column) / sizes.out_count;
    const Point output = point_at(first + column - image * sizes.out_count, sizes.out);
    x += channel * x_pitch + image * sizes.in_count;
    columns += channel * TAPS * pitch + column;
    each_source(output, sizes, [&](int tap, Index at) {
        columns[tap * pitch] = at < 0 ? T(0.0f) : x[at];
    });
}

// The adjoint, for whole images. It fills `width` elements of each row of x.
extern "C" __global__ void fold(
        Sizes sizes, Index channels, Index width, const T* columns, Index pitch,
        T* x, Index x_pitch) {
    const Index channel = thread_number() / width, element = thread_number() % width;
    if (channel >= channels) return;
    const Index image = element / sizes.in_count;
    const Point input = point_at(element - image * sizes.in_count, sizes.in);
    columns += channel * TAPS * pitch + image * sizes.out_count;
    W total = 0;
    each_reader(input, sizes, [&](int tap, Index at) { total += W(columns[tap * pitch + at]); });
    x[channel * x_pitch + element] = T(total);
}
