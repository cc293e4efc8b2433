// Nested loops over strided arrays, the innermost first. Each has a step for each array, and then
// its length.
template <int LOOPS, int ARRAYS>
struct Nest {
    Index loops[LOOPS][ARRAYS + 1];

    __device__ Several<Index, ARRAYS> offsets(Index turn) const {
        Several<Index, ARRAYS> at{};
#pragma unroll
        for (int loop = 0; loop < LOOPS; ++loop) {
            const Index length = loops[loop][ARRAYS], rest = loop + 1 < LOOPS ? turn / length : 0;
#pragma unroll
            for (int i = 0; i < ARRAYS; ++i) at[i] += (turn - rest * length) * loops[loop][i];
            turn = rest;
        }
        return at;
    }
};

// Neighbouring elements that one instruction moves. `left` says how many of them exist.
template <class V, int LANES>
struct alignas(sizeof(V) * LANES < 16 ? sizeof(V) * LANES : 16) Pack {
    V lanes[LANES];

    __device__ static bool is_whole(const V* start, Index left) {
        return LANES == 1 || (left >= LANES && Index(start) % alignof(Pack) == 0);
    }

    __device__ static Pack repeated(const V* start, Index left) {
        Pack pack;
#pragma unroll
        for (int i = 0; i < LANES; ++i) pack.lanes[i] = *start;
        return pack;
    }

    __device__ static Pack loaded(const V* start, Index left) {
        if (is_whole(start, left)) return *reinterpret_cast<const Pack*>(start);
        Pack pack;
#pragma unroll
        for (int i = 0; i < LANES; ++i) pack.lanes[i] = start[i < left ? i : 0];
        return pack;
    }

    __device__ void store(V* start, Index left) const {
        if (is_whole(start, left)) {
            *reinterpret_cast<Pack*>(start) = *this;
            return;
        }
#pragma unroll
        for (int i = 0; i < LANES; ++i) {
            if (i < left) start[i] = lanes[i];
        }
    }
};
