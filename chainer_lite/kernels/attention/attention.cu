// The rows are those of a block of scores, (batch, heads, queries, keys). `M` is the mask's type.

struct Masking {
    Index heads, queries, steps[4];
    Index last_key;  // the last that the block's first query may see
};

__device__ inline W masked(W score, bool is_visible) { return is_visible ? score : -INFINITE; }

template <class Bias>
__device__ W masked(W score, Bias bias) { return score + W(bias); }

// `surviving` is the weights after dropout, and may be null. The weights may overwrite the scores.
extern "C" __global__ void attention_weights(
        Rows rows, Masking masking, const M* mask, Dropping dropping, double boost,
        const W* scores, T* weights, T* surviving) {
    const Row row(rows);
    const Index matrix = row.number / masking.queries, query = row.number % masking.queries;
    const Index* steps = masking.steps;
    const Index in_mask =
        matrix / masking.heads * steps[0] + matrix % masking.heads * steps[1] + query * steps[2];
    const auto term = [&](Index key, Index at) {
        W score = -INFINITE;
        if (key <= masking.last_key + query) {
            score = mask ? masked(scores[at], mask[in_mask + key * steps[3]]) : scores[at];
        }
        return Exponentials{score, W(score != -INFINITE)};
    };
    const Exponentials all = row.sum(term);
    const W share = all.sum == 0 ? 0 : 1 / all.sum;  // a query that sees no key gives zeros
    row.each([&](Index key, Index at) {
        const Exponentials own = term(key, at);
        const W weight = own.sum * exp(below(all.top, own.top)) * share;
        weights[at] = T(weight);
        if (surviving) surviving[at] = T(weight * (dropping.keeps(at) ? W(boost) : W(0)));
    });
}

// The scores' gradient may overwrite that of the surviving weights.
extern "C" __global__ void attention_score_gradient(
        Rows rows, Dropping dropping, double boost, const T* weights, const W* gsurviving,
        T* gscores, T* surviving) {
    const Row row(rows);
    const auto factor = [&](Index at) { return dropping.keeps(at) ? W(boost) : W(0); };
    // Rounded weights do not add up to 1, but a row's gradients must add up to 0.
    const auto sums = row.sum([&](Index, Index at) {
        return Several<W, 2>{{W(weights[at]) * factor(at) * gsurviving[at], W(weights[at])}};
    });
    const W mean = sums[1] == 0 ? sums[0] : sums[0] / sums[1];
    row.each([&](Index, Index at) {
        const W weight = W(weights[at]), kept = factor(at);
        gscores[at] = T(weight * (kept * gsurviving[at] - mean));
        if (surviving) surviving[at] = T(weight * kept);
    });
}
