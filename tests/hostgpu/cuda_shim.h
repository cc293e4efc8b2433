// What g++ needs to compile the CUDA source that CuPy generates.
#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <type_traits>
#include <utility>

// NVIDIA's headers implement the 16-bit floats for the host too.
#define __CUDACC_VER_MAJOR__ 13
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// One block runs at a time, so static memory is shared memory.
#undef __shared__
#define __shared__ static
#undef __global__
#define __global__
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __forceinline__
#define __forceinline__ inline

// These are in scheduler.cpp.
extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
void sync_warp(unsigned mask);
uint64_t shuffle_bits(unsigned mask, uint64_t bits, int lane);
}

constexpr int warpSize = 32;

namespace host {

template <class To, class From>
To bits_as(From from) {
    To to{};
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

inline int lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

template <class T>
T shuffle(unsigned mask, T value, int lane) {
    return bits_as<T>(shuffle_bits(mask, bits_as<uint64_t>(value), lane));
}

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
    kernel(*static_cast<std::remove_cv_t<Parameters>*>(arguments[I])...);
}

// Calls a kernel with the array of pointers that cuLaunchKernel takes.
template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
    call(kernel, arguments, std::index_sequence_for<Parameters...>{});
}

}  // namespace host

// Warps

inline void __syncwarp(unsigned mask = ~0u) { sync_warp(mask); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
    return host::shuffle(mask, value, host::lane() / width * width + (source & (width - 1)));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize) {
    const int lane = host::lane(), partner = lane ^ bits;
    return host::shuffle(mask, value, partner / width > lane / width ? lane : partner);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize) {
    const int lane = host::lane();
    return host::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = warpSize) {
    const int lane = host::lane();
    return host::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}

// Atomics. Fibres switch only at barriers, so plain code is atomic. Only CUDA's overloads are
// declared, so that CuPy's own fill the same gaps as on a device.

#define ATOMIC(T, name, new_value)                    \
    inline T name(T* address, T value) {              \
        const T old = *address;                       \
        *address = new_value;                         \
        return old;                                   \
    }
#define INTEGER_ATOMICS(T)                            \
    ATOMIC(T, atomicAdd, old + value)                 \
    ATOMIC(T, atomicMax, value > old ? value : old)   \
    ATOMIC(T, atomicMin, value < old ? value : old)   \
    inline T atomicCAS(T* address, T expected, T value) { \
        const T old = *address;                       \
        if (old == expected) *address = value;        \
        return old;                                   \
    }
ATOMIC(float, atomicAdd, old + value)
ATOMIC(double, atomicAdd, old + value)
INTEGER_ATOMICS(int)
INTEGER_ATOMICS(unsigned)
INTEGER_ATOMICS(unsigned long long)
ATOMIC(unsigned, atomicInc, old >= value ? 0 : old + 1)
inline void __threadfence() {}
#undef ATOMIC
#undef INTEGER_ATOMICS

// min and max, for the pairs of types that CUDA accepts

#define INTEGER_PAIR(Result, A, B)                                            \
    inline Result min(A a, B b) { return (Result)a < (Result)b ? a : b; }     \
    inline Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define INTEGER_PAIRS(Signed, Unsigned)        \
    INTEGER_PAIR(Signed, Signed, Signed)       \
    INTEGER_PAIR(Unsigned, Unsigned, Unsigned) \
    INTEGER_PAIR(Unsigned, Signed, Unsigned)   \
    INTEGER_PAIR(Unsigned, Unsigned, Signed)
#define FLOAT_PAIR(Result, A, B)                                        \
    inline Result min(A a, B b) { return fmin(Result(a), Result(b)); }  \
    inline Result max(A a, B b) { return fmax(Result(a), Result(b)); }
INTEGER_PAIRS(int, unsigned)
INTEGER_PAIRS(long, unsigned long)
INTEGER_PAIRS(long long, unsigned long long)
FLOAT_PAIR(float, float, float)
FLOAT_PAIR(double, double, double)
FLOAT_PAIR(double, float, double)
FLOAT_PAIR(double, double, float)
#undef INTEGER_PAIR
#undef INTEGER_PAIRS
#undef FLOAT_PAIR

// Other built-in functions

#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __int_as_float host::bits_as<float, int>
#define __float_as_int host::bits_as<int, float>
#define __longlong_as_double host::bits_as<double, long long>
#define __double_as_longlong host::bits_as<long long, double>

inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
inline float normcdf(float x) { return normcdf(double(x)); }

template <class T>
T __ldg(const T* address) {
    return *address;
}

// Every kernel includes these, so they are precompiled with the rest.
#include <cupy/complex.cuh>

#include <cupy/carray.cuh>

#include <cupy/atomics.cuh>
#include <cupy/math_constants.h>
