// A tile of hopper_product.cu for a gated linear unit: two products of the same input, one of which
// the other's epilogue reads. Their columns alternate in groups of 32, so a thread holds both.
INLINE void make_results(const Parameters &parameters, Share &share, u32 turn, const Hints &hints) {
    const Buffers buffers = buffers_of(parameters);
    const second::Buffers second_buffers = second::buffers_of(parameters);
    const Tile tile(turn, hints);
    FirstProduct product(parameters, buffers, share, tile, turn, hints);
    product.redo_sums(share, tile);
    second::Fetched gates[2]; // by row
    const auto finish_half = [&](int v, const float(&result)[WIDTH], auto &overflow) {
        const bool exists = product.exists(v);
        const int row = product.row(v), column = product.column(v) / 64 * 32 + share.lane % 4 * 8;
        if (v / 2 % 2)
            second::finish_if(exists, second_buffers, row, column, result, gates[v % 2], overflow);
        else
            pack_run<WIDTH, Out0>(evaluate(exists, buffers, row, column, result, {}, overflow).out0,
                                  gates[v % 2].in3[0].word);
    };
    product.for_each_result(share.sums, product.row_scales, finish_half);
}
