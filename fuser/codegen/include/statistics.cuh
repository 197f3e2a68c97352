// Running statistics. Each join gives the same bits for either order of its operands, as a butterfly needs.

namespace fuser {

// The sum of exp(x - top), where top is the largest x.
template <class T> struct alignas(2 * sizeof(T)) Exponentials { T top, sum; };

template <class T> __device__ inline fuser::Exponentials<T> start_exponentials(T x) { return {x, 1}; }

__device__ inline float exponential(float x) { return expf(x); }
__device__ inline double exponential(double x) { return exp(x); }

template <class T>
__device__ inline fuser::Exponentials<T> join_exponentials(fuser::Exponentials<T> a, fuser::Exponentials<T> b) {
    const bool swap = b.top > a.top;
    const T high = swap ? b.sum : a.sum, low = swap ? a.sum : b.sum;
    const T gap = a.top == b.top ? 0 : swap ? a.top - b.top : b.top - a.top;  // equal infinities have no difference
    return {fuser::maximum(a.top, b.top), high + low * fuser::exponential(gap)};
}

template <class T> __device__ inline T finish_exponentials(fuser::Exponentials<T> all, T centre) {
    return all.sum == 0 ? 0 : all.sum * fuser::exponential(all.top - centre);
}

// Welford's: `squares` is the sum of squared deviations from `mean`.
template <class T> struct alignas(16) Moments { T count, mean, squares, unused; };

template <class T> __device__ inline fuser::Moments<T> start_moments(T x) { return {1, x, x - x, 0}; }

template <class T> __device__ inline fuser::Moments<T> join_moments(fuser::Moments<T> a, fuser::Moments<T> b) {
    const bool swap = b.count > a.count || (b.count == a.count && b.mean < a.mean);
    const T mean = swap ? b.mean : a.mean, gap = (swap ? a.mean : b.mean) - mean;
    const T more = swap ? b.count : a.count, fewer = swap ? a.count : b.count;
    const T shift = fewer == 0 ? 0 : gap * (fewer * fuser::quick_reciprocal(more + fewer));
    return {more + fewer, mean + shift, a.squares + b.squares + gap * (shift * more), 0};
}

template <class T> __device__ inline T finish_moments(fuser::Moments<T> all, T centre) {
    return all.count == 0 ? 0 : all.squares + all.count * fuser::square(all.mean - centre);
}

}  // namespace fuser
