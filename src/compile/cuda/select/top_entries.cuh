// What the kernels of Top compare.
typedef decltype(bz_key_of<LARGEST>(Number())) Key;
typedef bz_ranked<Key> Entry;

INLINE Key key_at(const Buffers &buffers, index row, index place) {
    Number x[1];
    read0(buffers, row, place, x);
    return bz_key_of<LARGEST>(x[0]);
}
