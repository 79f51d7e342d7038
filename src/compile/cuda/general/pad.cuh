// Pad. AXES(F) lists F(size, before, padded size) for each axis, the fastest first.
enum { CONSTANT, EDGE, REFLECT, WRAP }; // as bz_pad_mode

struct Source {
    uindex rest;
    index at = 0, stride = 1;
    bool is_inside = true;

    template <index size, index before, index padded> __device__ void add_axis() {
        index place = (index)(rest % padded) - before;
        if constexpr (size == padded) {
        } else if constexpr (MODE == CONSTANT) {
            is_inside &= (uindex)place < (uindex)size;
        } else if constexpr (MODE == EDGE || size == 1) {
            place = max((index)0, min(place, size - 1));
        } else {
            constexpr index period = MODE == WRAP ? size : 2 * (size - 1);
            place = (uindex)(place + before + (period - before % period)) % period;
            if (place >= size) place = period - place;
        }
        at += place * stride;
        stride *= size;
        rest /= padded;
    }
};

struct Work {
    __device__ void begin(const Buffers &, uindex) {}
    __device__ void compute(const Buffers &buffers, uindex flat, Number (&to)[PART]) {
        Source source = {flat};
#define ADD_AXIS(size, before, padded) source.add_axis<size, before, padded>();
        AXES(ADD_AXIS)
        // Reading something in any case keeps branches from coming between the loads.
        if (HAS_INPUT) read0(buffers, 0, source.is_inside ? source.at : 0, to);
        UNROLL
        for (int i = 0; i < PART; i++) to[i] = source.is_inside ? to[i] : FILL;
    }
};
