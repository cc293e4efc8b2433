// A contiguous array of shape (outer, length, inner), with a group for each row along the middle.
struct Rows {
    Index count, length, inner, group_size, group_gap;
};

struct Row {
    ThreadGroup group;
    Index number, first, step, length;  // a group past the last row gets an empty one

    __device__ Row(Rows rows) : group{int(rows.group_size), int(rows.group_gap)}, step(rows.inner) {
        number = group.number();
        first = number / step * rows.length * step + number % step;
        length = number < rows.count ? rows.length : 0;
    }

    __device__ bool is_leader() const { return length && group.rank() == 0; }

    // Calls `visit(position in the row, offset in the array)` for this thread's elements.
    template <class Visit>
    __device__ void each(Visit visit) const {
#pragma unroll 4
        for (Index j = group.rank(); j < length; j += group.size) visit(j, first + j * step);
    }

    template <class Term>
    __device__ auto sum(Term term) const {
        decltype(term(0, 0)) total{};
        each([&](Index j, Index at) { total = total + term(j, at); });
        return group.total(total);
    }
};

// An infinite top counts as equal to itself.
__device__ inline W below(W top, W x) { return x == top ? W(0) : x - top; }

// A sum of exponentials, as `sum * exp(top)`. It takes one pass and cannot overflow.
struct Exponentials {
    W top = -INFINITE, sum = 0;

    __device__ Exponentials operator+(const Exponentials& other) const {
        const bool rises = other.top > top;
        const Exponentials high = rises ? other : *this, low = rises ? *this : other;
        return {high.top, high.sum + low.sum * exp(below(high.top, low.top))};
    }
};
