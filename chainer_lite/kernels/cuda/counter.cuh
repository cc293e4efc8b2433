// Random numbers that are a function of a key and a counter, and so need no state on the device.

// The output function of SplitMix64 (Steele, Lea and Flood 2014).
__device__ inline unsigned long long mix(unsigned long long key, unsigned long long counter) {
    key += (counter + 1) * 0x9E3779B97F4A7C15ull;
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9ull;
    key = (key ^ key >> 27) * 0x94D049BB133111EBull;
    return key ^ key >> 31;
}

struct Dropping {
    Index key, stream, threshold;  // out of 2 ** 53

    __device__ bool keeps(Index counter) const {
        return !threshold || mix(mix(key, stream), counter) >> 11 >= threshold;
    }
};
