// In the place of rounding.cuh, for a step that reads its operand as it is.
struct Rounding {
    static constexpr bool changes_numbers = false;
    Rounding() = default;
    __device__ explicit Rounding(const Buffers &) {}
    template <class Number> __device__ Number operator()(Number x) const { return x; }
    template <class T> __device__ u32 of_pair(u32 pair) const { return pair; }
};
