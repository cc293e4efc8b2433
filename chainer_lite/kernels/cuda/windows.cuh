// Walking a window in NDIM dimensions. KSIZE, STRIDE, PAD, DILATE and TAPS are constants, so the
// loops unroll. A position is a flat index into one plane, which is one channel of one image.

typedef Several<Index, NDIM> Point;

struct Sizes {
    Point in, out;
    Index in_count, out_count;
};

__device__ inline Point point_at(Index position, const Point& size) {
    Point point;
#pragma unroll
    for (int axis = NDIM - 1; axis > 0; --axis) {
        const Index rest = position / size[axis];
        point[axis] = position - rest * size[axis];
        position = rest;
    }
    point[0] = position;
    return point;
}

// Calls `visit(tap, input position)` for each tap of an output. In the padding the position is -1.
template <int axis = 0, class Visit>
__device__ void each_source(
        const Point& output, const Sizes& sizes, Visit visit, int tap = 0, Index position = 0) {
    if constexpr (axis == NDIM) {
        visit(tap, position);
    } else {
        constexpr int ksize = KSIZE[axis], stride = STRIDE[axis];
        constexpr int pad = PAD[axis], dilate = DILATE[axis];
        for (int k = 0; k < ksize; ++k) {
            const Index at = output[axis] * stride + k * dilate - pad, size = sizes.in[axis];
            const Index next = position >= 0 && 0 <= at && at < size ? position * size + at : -1;
            each_source<axis + 1>(output, sizes, visit, tap * ksize + k, next);
        }
    }
}

// Calls `visit(tap, output position)` for each window that reads an input. A kernel that gathers
// from those needs no atomic additions.
template <int axis = 0, class Visit>
__device__ void each_reader(
        const Point& input, const Sizes& sizes, Visit visit, int tap = 0, Index position = 0) {
    if constexpr (axis == NDIM) {
        visit(tap, position);
    } else {
        constexpr int ksize = KSIZE[axis], stride = STRIDE[axis];
        constexpr int pad = PAD[axis], dilate = DILATE[axis], reach = (ksize - 1) * dilate;
        const Index padded = input[axis] + pad, size = sizes.out[axis];
        for (int back = 0; back <= reach / stride; ++back) {
            const Index at = padded / stride - back;
            const int offset = padded % stride + back * stride;
            if (0 <= at && at < size && offset <= reach && offset % dilate == 0) {
                const int next_tap = tap * ksize + offset / dilate;
                each_reader<axis + 1>(input, sizes, visit, next_tap, position * size + at);
            }
        }
    }
}
