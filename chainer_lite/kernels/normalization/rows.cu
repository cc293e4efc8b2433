// Layer normalization. Without beta and the means, it divides by the root mean square instead.

extern "C" __global__ void normalize_rows(
        Rows rows, const T* x, const W* gamma, const W* beta, double eps,
        T* y, W* means, W* inverse_stds) {
    const Row row(rows);
    W mean = 0, variance;
    if (means) {
        const Moments moments = row.sum([&](Index, Index at) { return Moments::of(W(x[at])); });
        mean = moments.mean(), variance = moments.variance();
    } else {
        variance = row.sum([&](Index, Index at) { return W(x[at]) * W(x[at]); }) / rows.length;
    }
    const W inverse_std = 1 / sqrt(variance + W(eps));
    if (row.is_leader()) {
        inverse_stds[row.number] = inverse_std;
        if (means) means[row.number] = mean;
    }
    row.each([&](Index j, Index at) {
        y[at] = T((W(x[at]) - mean) * inverse_std * gamma[j] + (beta ? beta[j] : 0));
    });
}

extern "C" __global__ void normalize_rows_gradient(
        Rows rows, const T* gy, const T* x, const W* gamma, const W* means, const W* inverse_stds,
        T* gx) {
    const Row row(rows);
    const W mean = row.length && means ? means[row.number] : 0;
    const W inverse_std = row.length ? inverse_stds[row.number] : 0;
    const auto sums = row.sum([&](Index j, Index at) {
        const W scaled = W(gy[at]) * gamma[j];
        return Several<W, 2>{{scaled, scaled * ((W(x[at]) - mean) * inverse_std)}};
    });
    const W offset = means ? sums[0] / rows.length : 0, tilt = sums[1] / rows.length;
    row.each([&](Index j, Index at) {
        const W standard = (W(x[at]) - mean) * inverse_std;
        gx[at] = T((W(gy[at]) * gamma[j] - offset - standard * tilt) * inverse_std);
    });
}
