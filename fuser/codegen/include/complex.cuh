// Complex numbers, as far as memory and reductions need them. Lowering writes the rest with real primitives.

namespace fuser {

template <class T> struct alignas(2 * sizeof(T)) Complex {
    T real, imag;
    __device__ inline Complex operator+(Complex other) const { return {real + other.real, imag + other.imag}; }
    __device__ inline Complex operator*(Complex other) const {
        return {real * other.real - imag * other.imag, real * other.imag + imag * other.real};
    }
};

template <class T> __device__ inline fuser::Complex<T> complex(T real, T imag) { return {real, imag}; }

}  // namespace fuser
