// Every kernel starts with this. `T` is the type of its arrays, and `W` that of its arithmetic.

typedef long long Index;

constexpr int WARP = 32;
constexpr int THREADS = 256;  // in every block

#define INFINITE W(1.0f / 0.0f)
#define NOT_A_NUMBER W(0.0f / 0.0f)

__device__ inline Index thread_number() { return Index(blockIdx.x) * THREADS + threadIdx.x; }

template <class V, int N>
struct Several {
    V items[N];
    __device__ V& operator[](int i) { return items[i]; }
    __device__ const V& operator[](int i) const { return items[i]; }
    __device__ Several operator+(Several other) const {
#pragma unroll
        for (int i = 0; i < N; ++i) other[i] += items[i];
        return other;
    }
};

template <class To, class From>
__device__ To bits_as(const From& from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// The value that thread `threadIdx.x ^ distance` holds. The whole block must call it.
template <class V>
__device__ V from_partner(const V& value, int distance) {
    __shared__ unsigned offers[THREADS];
    auto words = bits_as<Several<unsigned, sizeof(V) / 4>>(value);
#pragma unroll
    for (int i = 0; i < sizeof(V) / 4; ++i) {
        if (distance < WARP) {
            words[i] = __shfl_xor_sync(~0u, words[i], distance);
        } else {
            __syncthreads();  // the last offers may still be being read
            offers[threadIdx.x] = words[i];
            __syncthreads();
            words[i] = offers[threadIdx.x ^ distance];
        }
    }
    return bits_as<V>(words);
}

// The threads that share one result: `size` of them, `gap` apart. Both are powers of two.
// Either a group's threads are neighbours, or the groups of a block are interleaved.
struct ThreadGroup {
    int size, gap;

    __device__ int rank() const { return threadIdx.x / gap % size; }

    __device__ Index number() const {
        const int in_block = gap == 1 ? threadIdx.x / size : threadIdx.x % gap;
        return Index(blockIdx.x) * (THREADS / size) + in_block;
    }

    // Every thread gets the same bits. The whole block must call it.
    template <class V>
    __device__ V total(V value) const {
        for (int distance = gap; distance < gap * size; distance *= 2) {
            const V other = from_partner(value, distance);
            const bool is_first = !(threadIdx.x & distance);
            value = (is_first ? value : other) + (is_first ? other : value);
        }
        return value;
    }
};

// Room for the sums of the blocks along gridDim.y, and for each blockIdx.x a counter that is 0.
struct Parts {
    volatile unsigned* sums;
    unsigned* arrivals;
};

// Adds up a value over its group in all those blocks. It returns true in the block that comes last,
// which then has the total. The order of the additions does not depend on which block that is.
template <class V>
__device__ bool add_across_parts(V& value, ThreadGroup group, Parts parts) {
    constexpr int WORDS = sizeof(V) / 4;
    value = group.total(value);
    if (gridDim.y == 1) return true;

    volatile unsigned* sums = parts.sums + group.number() * gridDim.y * WORDS;
    auto words = bits_as<Several<unsigned, WORDS>>(value);
    if (group.rank() == 0) {
        for (int i = 0; i < WORDS; ++i) sums[blockIdx.y * WORDS + i] = words[i];
    }
    __threadfence();
    __syncthreads();
    __shared__ bool is_last;
    if (threadIdx.x == 0) {  // the last arrival wraps the counter back to 0
        is_last = atomicInc(parts.arrivals + blockIdx.x, gridDim.y - 1) == gridDim.y - 1;
    }
    __syncthreads();
    if (!is_last) return false;

    __threadfence();
    value = V{};
    for (int part = group.rank(); part < gridDim.y; part += group.size) {
        for (int i = 0; i < WORDS; ++i) words[i] = sums[part * WORDS + i];
        value = value + bits_as<V>(words);
    }
    value = group.total(value);
    return true;
}

// The mean and variance of some numbers, merged as in Chan, Golub and LeVeque (1979). They are
// measured from one of the numbers, so a large common offset costs no digits.
struct Moments {
    W origin, count, shift, squares;

    __device__ static Moments of(W x) { return {x, 1, 0, 0}; }
    __device__ W mean() const { return origin + shift; }
    __device__ W variance() const { return count ? squares / count : 0; }
    __device__ W operator[](int i) const { return i == 0 ? mean() : variance(); }

    __device__ Moments operator+(const Moments& other) const {
        if (count == 0) return other;
        if (other.count == 0) return *this;
        const W gap = (other.origin - origin) + (other.shift - shift);
        const W step = gap * (other.count / (count + other.count));
        const W spread = squares + other.squares + gap * step * count;
        return {origin, count + other.count, shift + step, spread};
    }
};
