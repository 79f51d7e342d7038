#include "support/kernel_cases.h"

#include "compile/cuda/fusion.h"
#include "compile/cuda/ranges.h"
#include "compile/cuda/selection.h"
#include "support/test.h"

#include <string.h>

#define LINEAR(m, k, n)                                                                            \
    "x = input f32[" #m "," #k "]\n w = random f32[" #n "," #k "]\n b = random f32[" #n "]\n"      \
    "skip = input f32[" #m "," #n "]\n"
#define PLAIN(m, k, n) LINEAR(m, k, n) "y = Add(Gemm(x, w, b, transB=1), skip)\n output y"
#define NORMED(m, k, n)                                                                            \
    LINEAR(m, k, n)                                                                                \
    "g = positive f32[" #k "]\n wide = Mul(Add(x, 0.5), Pow(g, 12.0))\n"                           \
    "y = Gelu(Gemm(LayerNormalization(wide, g, g), w, b, transB=1))\n output y"
// The result goes on to a second layer, so that it is stored as it is inside a model.
#define CONV(x, w, outputs, input, attributes)                                                     \
    "x = input f32[" x "]\n w = random f32[" #outputs "," w "]\n b = random f32[" #outputs "]\n"   \
    "c = Relu(Conv(" input ", w, b, " attributes "))\n"                                            \
    "y = MaxPool(c, kernel_shape=[2,2], pads=[0,0,1,1])\n output y"
#define TWO_LAYERS(m, k, n)                                                                        \
    LINEAR(m, k, n)                                                                                \
    "u = random f32[" #n ",24]\n y = MatMul(Relu(Add(Gemm(x, w, b, transB=1), skip)), u)\n "       \
    "output y"
#define BLURRED "MaxPool(x, kernel_shape=[2,2], pads=[0,0,1,1])"
#define VOLUME(x, w, attributes)                                                                   \
    "x = input f32[" x "]\n w = random f32[64," w "]\n"                                            \
    "y = Conv(MaxPool(x, kernel_shape=[1,2,2], pads=[0,0,0,0,1,1]), w, " attributes ")\n output y"
#define DEPTHWISE_VOLUME(x, w, attributes)                                                         \
    "x = input f32[" x "]\n w = random f32[" w "]\n"                                               \
    "y = Conv(MaxPool(x, kernel_shape=[1,2,2], pads=[0,0,0,0,1,1]), w, " attributes ")\n output y"
#define SAME "pads=[1,1,1,1]"
#define EDGED(inner) "Pad(" inner ", [0,0,1,1,0,0,1,1], mode=\"edge\")"
#define QKV(q, k, v)                                                                               \
    "q = input f32[" q "]\n k = input f32[" k "]\n v = input f32[" v "]\n"                         \
    "s = MatMul(q, Transpose(k, perm=[0,1,3,2]))\n"
#define ATTENTION(q, k, v) QKV(q, k, v) "y = MatMul(Softmax(Mul(s, 0.9)), v)\n output y"
#define BIASED(q, k, v, bias) QKV(q, k, v) bias "\n y = MatMul(Softmax(Add(s, b)), v)\n output y"
// A bias for each key's line, and one for its column.
#define RELATIVE(queries, keys, height, width)                                                     \
    BIASED("1,2," #queries ",32", "1,2," #keys ",32", "1,2," #keys ",32",                          \
           "up = random f32[32," #height "]\n across = random f32[32," #width "]\n"                \
           "lines = Unsqueeze(MatMul(q, Mul(up, 4.0)), [4])\n"                                     \
           "columns = Unsqueeze(MatMul(q, Mul(across, 4.0)), [3])\n"                               \
           "b = Reshape(Add(lines, columns), [1,2," #queries "," #keys "])")
#define SELF(shape) ATTENTION(shape, shape, shape)
#define GROUPED(norm)                                                                              \
    "x = input f32[2,8,59,61]\n w = random f32[80,8,1,1]\n g = positive f32[80]\n"                 \
    "h = Tanh(Conv(Add(x, 1.0), w))\n n = " norm "\n"                                              \
    "y = MaxPool(Mul(n, Sigmoid(n)), kernel_shape=[2,2], strides=[2,2])\n output y"
#define RESIDUAL_BLOCK(x, narrow, wide, skip)                                                      \
    "x = input f32[" x "]\n w1 = random f32[" #narrow "," #narrow ",3,3]\n"                        \
    "w2 = random f32[" #wide "," #narrow ",1,1]\n b2 = random f32[" #wide "]\n"                    \
    "w3 = random f32[" #narrow "," #wide ",1,1]\n b3 = random f32[" #narrow "]\n"                  \
    "ws = random f32[" #wide "," #narrow ",1,1]\n bs = random f32[" #wide "]\n t = Tanh(x)\n"      \
    "s = " skip "\n o = Relu(Add(Conv(Relu(Conv(t, w1, " SAME ")), w2, b2), s))\n"                 \
    "y = MaxPool(Relu(Conv(o, w3, b3)), kernel_shape=[1,2])\n output y"
// Its sum is stored as floats too.
#define BOTTLENECK(x, narrow, wide, skip)                                                          \
    RESIDUAL_BLOCK(x, narrow, wide, skip) "\n z = MaxPool(o, kernel_shape=[1,2])\n output z"
#define MLP(rows, width, hidden, input)                                                            \
    "x = input f32[" #rows "," #width "]\n g = positive f32[" #width "]\n t = " input "\n"         \
    "w1 = random f32[" #width "," #hidden "]\n w2 = random f32[" #hidden "," #width "]\n"          \
    "y = Add(MatMul(Gelu(MatMul(LayerNormalization(t, g, g), w1)), w2), t)\n output y"
#define GLU(rows, width, hidden, input)                                                            \
    "x = input f32[" #rows "," #width "]\n g = positive f32[" #width                               \
    "]\n t = Tanh(x)\n n = " input "\n"                                                            \
    "w1 = random f32[" #width "," #hidden "]\n w2 = random f32[" #width "," #hidden                \
    "]\n b = random f32[" #hidden "]\n"                                                            \
    "y = Mul(Gelu(MatMul(n, w1)), Add(MatMul(n, w2), b))\n output y"
#define POOLED(x, w, outputs, attributes, pool)                                                    \
    "x = input f32[" x "]\n w = random f32[" #outputs "," w "]\n b = random f32[" #outputs "]\n"   \
    "p = MaxPool(Relu(Conv(x, w, b, " attributes ")), strides=[2,2], " pool ")\n"                  \
    "v = random f32[8," #outputs ",1,1]\n y = Conv(p, v)\n output y"
#define RMS_NORMED(m, k, n)                                                                        \
    LINEAR(m, k, n)                                                                                \
    "g = positive f32[" #k "]\n"                                                                   \
    "y = Gemm(RMSNormalization(Add(x, 0.5), g), w, b, transB=1)\n output y"
#define ROTARY(attributes)                                                                         \
    "x = input f32[2,70,48]\n w = random f32[48,192]\n angles = random f32[70,16]\n"               \
    "cos = Expand(Cos(Mul(angles, 20.0)), [2,70,16])\n"                                            \
    "sin = Expand(Sin(Mul(angles, 20.0)), [2,70,16])\n"                                            \
    "h = Transpose(Reshape(MatMul(x, w), [2,70,6,32]), perm=[0,2,1,3])\n"                          \
    "a, b, v = Split(h, axis=1, num_outputs=3)\n"                                                  \
    "y = Attention(RotaryEmbedding(a, cos, sin" attributes "), "                                   \
    "RotaryEmbedding(b, cos, sin" attributes "), v)\n output y"
#define STEM(x) POOLED(x, "3,7,7", 64, "pads=[3,3,3,3], strides=[2,2]", "kernel_shape=[3,3], " SAME)
#define ONE(x, call) "x = input f32[" x "]\n y = " call "\n output y"
#define TOP(x, scores, count, largest)                                                             \
    "x = input f32[" x "]\n y, at = TopK(" scores ", [" #count "], largest=" #largest              \
    ")\n output at"
// Steps are powers of two, so that FP16 holds the scores exactly, as it does not in registers.
#define QDQ(x, step, zero)                                                                         \
    "DequantizeLinear(QuantizeLinear(" x ", " #step ", Cast(" #zero ", to=\"i8\")), " #step        \
    ", Cast(" #zero ", to=\"i8\"))"
#define ROUNDED(queries, keys, values, scores)                                                     \
    "a = input f32[" queries "]\n b = input f32[" keys "]\n c = input f32[" values "]\n"           \
    "q = " QDQ("a", 0.0078125, 3) "\n k = " QDQ(                                                   \
        "b", 0.0078125, -5) "\n"                                                                   \
                            "s = " QDQ("MatMul(q, Transpose(k, perm=[0,1,3,2]))", 0.0625,          \
                                       9) "\n"                                                     \
                                          "p = " QDQ("Softmax(" scores ")", 0.00390625,            \
                                                     -128) "\n"                                    \
                                                           "y = MatMul(p, " QDQ("c", 0.0078125,    \
                                                                                1) ")\n output y"
#define DYNAMIC_LAYER(y, x, w, attributes)                                                         \
    y "_q, " y "_s, " y "_z = DynamicQuantizeLinear(" x ")\n " y "_w = random f32[" w "]\n" y      \
      " = Conv(DequantizeLinear(" y "_q, " y "_s, " y "_z), " y "_w, " attributes ")\n"

// clang-format off
const kernel_case kernel_cases[] = {
    {"linear", "hopper.product g1 g2 o1 o2", PLAIN(300, 384, 384)},
    {"linear_bf16", "hopper.product", PLAIN(130, 128, 96), BRAZEN_BF16},
    {"linear_deep", "hopper.product split2 split3 split4 split8", PLAIN(49, 2048, 128)},
    {"linear_many_turns", "hopper.product t2", PLAIN(1000, 200, 512), .multiprocessors = 3},
    {"linear_paired", "hopper.product paired g3", PLAIN(570, 1024, 384), .multiprocessors = 6},
    {"linear_large_tiles", "hopper.product skew", PLAIN(1000, 1024, 256), .multiprocessors = 4},
    {"linear_large_tiles_split", "hopper.product split2", PLAIN(250, 3072, 256), .multiprocessors = 8},
    {"linear_partial_group", "hopper.product", PLAIN(300, 24, 144), .multiprocessors = 2},
    {"int8_side_stores_levels", "hopper.product side", RESIDUAL_BLOCK("2,64,9,13", 64, 256, "Conv(t, ws, bs)"), .multiprocessors = 2, .levels = BRAZEN_U8},
    {"int8_side", "hopper.product side", BOTTLENECK("2,64,9,13", 64, 256, "Conv(t, ws, bs)"), .multiprocessors = 2, .levels = BRAZEN_I8},
    {"conv_relu_edge_many_turns", "hopper.product patch",
     "x = input f32[2,128,21,30]\n w = random f32[128,128,3,3]\n h = Tanh(x)\n"
     "y = Add(Conv(" EDGED("Relu(h)") ", w), h)\n output y", .multiprocessors = 4},
    {"linear_resident", "hopper.product resident", PLAIN(3000, 192, 512), .multiprocessors = 9},
    {"linear_shallow", "hopper.product 256x", PLAIN(3000, 24, 64), .multiprocessors = 4},
    {"linear_odd", "hopper.product", PLAIN(77, 51, 35)},
    {"linear_even", "hopper.product", PLAIN(200, 64, 1000), .multiprocessors = 8},
    {"linear_normed", "hopper.product paired", NORMED(260, 384, 288)},
    {"linear_normed_many_turns", "hopper.product t2", NORMED(900, 96, 384), .multiprocessors = 3},
    {"linear_rms_normed", "hopper.product", RMS_NORMED(130, 192, 96)},
    {"linear_rotary", "hopper.product", ROTARY("")},
    {"portable_linear_rotary", "portable.product", ROTARY(", interleaved=1"), .sm = 80},
    {"portable_linear_rms_normed", "portable.product", RMS_NORMED(70, 200, 64), .sm = 86},
    {"few_rows_rms_normed", "thin.product", RMS_NORMED(3, 96, 50)},
    {"linear_strided", "hopper.product",
     "x = input f32[3,50,64]\n w = random f32[64,96]\n"
     "y = MatMul(Slice(Tanh(MatMul(x, w)), [1,0], [50,64], [1,2]), w)\n output y"},
    {"conv", "hopper.product direct patch split", CONV("2,64,19,23", "64,3,3", 64, "x", SAME)},
    {"conv_many_turns", "hopper.product resident t2", CONV("2,64,40,37", "64,3,3", 64, "x", SAME), .multiprocessors = 3},
    {"conv_wide_many_turns", "hopper.product", CONV("3,136,14,14", "136,3,3", 160, "x", SAME), .multiprocessors = 2},
    {"conv_deep", "hopper.product patch split8", CONV("1,512,7,7", "512,3,3", 64, "x", SAME)},
    {"conv_strided", "hopper.product", CONV("2,72,21,18", "72,3,3", 96, "x", SAME ", strides=[2,2]")},
    {"conv_strided_1x1", "hopper.product", CONV("2,128,15,14", "128,1,1", 64, "x", "strides=[2,2]")},
    {"conv_dilated", "hopper.product", CONV("1,32,20,17", "32,3,2", 40, "x", "pads=[2,0,1,3], dilations=[2,3]")},
    {"conv_edge", "hopper.product resident paired", CONV("2,32,33,29", "32,3,3", 32, EDGED("x"), "group=1"), .multiprocessors = 4},
    {"conv_relu_input", "hopper.product",
     "x = input f32[1,64,21,30]\n w = random f32[64,64,3,3]\n h = Conv(x, w, " SAME ")\n"
     "y = Add(Conv(" EDGED("Relu(h)") ", w), h)\n output y"},
    {"gated_linear", "hopper.product mapped",
     "x = input f32[3,72,13,11]\n w = random f32[40,72,1,1]\n p = " BLURRED "\n"
     "y = Conv(Mul(p, Sigmoid(ReduceMean(p, [2,3]))), w)\n output y", .multiprocessors = 2},
    {"scaled_linear", "hopper.product mapped",
     "x = input f32[1,320,14,14]\n s = random f32[320,1,1]\n w = random f32[128,320,1,1]\n p = " BLURRED "\n"
     "y = Conv(Relu(Add(Mul(Slice(p, [0], [13], [2]), s), Exp(s))), w)\n output y"},
    {"conv_volume", "hopper.product", VOLUME("2,72,5,11,9", "72,3,3,3", "pads=[1,1,1,1,1,1]")},
    {"conv_volume_strided", "hopper.product", VOLUME("3,32,7,10,9", "32,3,3,2", "pads=[1,0,1,1,2,0], strides=[2,1,2]")},
    {"conv_volume_padded", "hopper.product", VOLUME("3,32,8,10,9", "32,3,3,3", "pads=[2,1,1,2,1,1], strides=[3,2,2]")},
    {"video_stem", "hopper.product", VOLUME("2,3,7,22,29", "3,3,7,7", "pads=[1,3,3,1,3,3], strides=[2,4,4]")},
    {"portable_conv_volume", "portable.product", VOLUME("2,24,5,7,6", "24,2,3,3", "pads=[1,1,1,0,1,1]"), .sm = 80},
    {"conv_narrow", "hopper.product", CONV("1,32,40,40", "32,3,3", 12, "x", SAME)},
    {"conv_stem", "hopper.product patch", CONV("2,3,61,64", "3,7,7", 64, "x", "pads=[3,3,3,3], strides=[2,2]")},
    {"conv_patches", "hopper.product", CONV("1,3,70,98", "3,14,14", 96, "x", "strides=[14,14]")},
    {"conv_transposed", "hopper.product",
     "x = input f32[1,48,9,11]\n w = random f32[48,32,2,2]\n y = ConvTranspose(x, w, strides=[2,2])\n output y"},
    {"fused_side", "hopper.product side then256 then64", BOTTLENECK("2,64,19,23", 64, 256, "Conv(t, ws, bs)"), .multiprocessors = 3},
    {"fused_side_strided", "hopper.product side split", BOTTLENECK("1,256,7,9", 256, 512, "Conv(Resize(t, _, [1.0,1.0,2.0,2.0]), ws, bs, strides=[2,2])")},
    {"fused_side_fp32", "hopper.product side", BOTTLENECK("1,40,9,11", 40, 96, "Conv(t, ws, bs)"), BRAZEN_F32},
    {"fused_chain", "hopper.product then128", BOTTLENECK("3,128,15,14", 128, 512, "Sigmoid(Conv(t, ws, bs))"), .multiprocessors = 2},
    {"fused_mlp", "hopper.product then96", MLP(700, 96, 384, "Tanh(x)"), .multiprocessors = 2},
    {"fused_mlp_flat_rows", "hopper.product then192", MLP(90, 192, 256, "Add(Mul(x, Sign(Relu(Slice(x, [0], [1], [1])))), 1.0)"), BRAZEN_BF16},
    {"fused_glu", "hopper.product glu t2", GLU(700, 96, 288, "LayerNormalization(t, g, g)"), .multiprocessors = 3},
    {"fused_glu_flat_rows", "hopper.product glu", GLU(90, 192, 96, "LayerNormalization(Add(Mul(x, Sign(Relu(Slice(x, [0], [1], [1])))), 1.0), g, g)"), BRAZEN_BF16},
    {"fused_glu_deep", "hopper.product glu paired", GLU(1000, 1024, 512, "Tanh(t)"), .multiprocessors = 4},
    {"fused_head", "hopper.product then8",
     "x = input f32[1,32,41,37]\n w = random f32[32,32,3,3]\n v = random f32[3,32,1,1]\n"
     "y = Relu(Conv(Relu(Conv(x, w, " SAME ")), v))\n output y", .multiprocessors = 3},
    {"fused_stem", "hopper.product pooled t2", STEM("2,3,93,86"), .multiprocessors = 2},
    {"fused_pool", "hopper.product pooled", POOLED("2,32,21,27", "32,3,3", 96, SAME, "kernel_shape=[2,2], ceil_mode=1"), BRAZEN_F32, .multiprocessors = 3},
    {"int8_linear", "hopper.product g2 split", PLAIN(300, 1040, 384), .levels = BRAZEN_I8},
    {"int8_linear_odd", "hopper.product", PLAIN(77, 51, 35), .levels = BRAZEN_U8},
    {"int8_bottleneck", "hopper.product patch then256 then64", BOTTLENECK("2,64,19,23", 64, 256, "Conv(t, ws, bs)"), .multiprocessors = 3, .levels = BRAZEN_U8},
    {"int8_stem", "hopper.product pooled", STEM("2,3,61,64"), .levels = BRAZEN_I8},
    {"fp8_mlp", "hopper.product then128 paired", MLP(700, 128, 512, "Tanh(x)"), .multiprocessors = 4, .levels = BRAZEN_F8},
    {"fp8_conv", "hopper.product patch", CONV("2,144,19,23", "144,3,3", 64, "x", SAME), .levels = BRAZEN_F8},
    {"split_linear", "hopper.product split", PLAIN(300, 392, 384), BRAZEN_F32},
    {"split_linear_deep", "hopper.product", PLAIN(49, 4608, 128), BRAZEN_F32},
    {"split_linear_paired", "hopper.product paired t2 128x128", PLAIN(570, 512, 384), BRAZEN_F32, .multiprocessors = 6},
    {"split_linear_odd", "hopper.product", PLAIN(77, 13, 35), BRAZEN_F32},
    {"split_conv", "hopper.product patch", CONV("2,40,19,23", "40,3,3", 64, "x", SAME), BRAZEN_F32, .multiprocessors = 3},
    {"split_conv_relu_input", "hopper.product", CONV("1,32,21,18", "32,3,3", 96, "Relu(x)", SAME ", strides=[2,2]"), BRAZEN_F32},
    {"split_stem", "hopper.product", CONV("2,3,61,64", "3,7,7", 64, "x", "pads=[3,3,3,3], strides=[2,2]"), BRAZEN_F32},
    {"attention", "hopper.attention pipelined split1 split2 split3 split4 128x 192x", SELF("1,2,530,64")},
    {"attention_peaked", "hopper.attention",
     QKV("1,1,200,64", "1,1,900,64", "1,1,900,64") "y = MatMul(Softmax(Mul(s, 12.0)), v)\n output y"},
    {"attention_very_peaked", "hopper.attention",
     QKV("1,1,70,72", "1,1,500,72", "1,1,500,72") "y = MatMul(Softmax(Mul(s, 90.0)), v)\n output y"},
    {"attention_many_turns", "hopper.attention pipelined", SELF("3,3,257,64"), .multiprocessors = 4},
    {"attention_short_bf16", "hopper.attention", SELF("2,2,197,64"), BRAZEN_BF16},
    {"attention_split", "hopper.attention split1 split2", SELF("2,2,333,64"), BRAZEN_F32},
    {"attention_split_bias", "hopper.attention",
     BIASED("1,2,130,36", "1,2,197,36", "1,2,197,72", "b = random f32[1,2,130,197]"), BRAZEN_F32},
    {"attention_72", "hopper.attention pipelined split2", SELF("1,2,330,72")},
    {"attention_128", "hopper.attention", ATTENTION("1,1,200,128", "1,1,430,128", "1,1,430,160")},
    {"attention_512", "hopper.attention", SELF("1,1,210,512")},
    {"attention_long_bias", "hopper.attention pipelined split2", BIASED("2,2,197,64", "2,2,297,64", "2,2,297,64", "b = random f32[1,2,197,297]")},
    {"attention_long_mask", "hopper.attention",
     BIASED("2,1,150,80", "2,1,300,80", "2,1,300,80", "m = input bool[2,1,150,1]\n n = input bool[2,1,1,300]\n b = Where(And(m, n), 0.0, -3e38)")},
    {"attention_relative", "hopper.attention", RELATIVE(150, 320, 10, 32)},
    {"attention_relative_window", "hopper.attention", RELATIVE(196, 196, 14, 14)},
    {"attention_with_skip", "hopper.attention split1 split2",
     QKV("1,2,150,96", "1,2,300,96", "1,2,300,96") "y = Add(MatMul(Softmax(Mul(s, 0.5)), v), Tanh(q))\n output y"},
    {"attention_cross", "hopper.attention", ATTENTION("1,3,100,32", "1,3,325,32", "1,3,325,40")},

    {"portable_linear_split", "portable.product split t2", PLAIN(49, 4104, 136), .sm = 80},
    {"portable_linear_teams_normed", "portable.product t2 t4", NORMED(50, 1000, 96), .sm = 80, .multiprocessors = 8},
    {"portable_conv_split", "portable.product split", CONV("1,264,7,7", "264,3,3", 64, "x", SAME), .sm = 80},
    {"portable_linear_tall", "portable.product 176x256", PLAIN(350, 2056, 512), .sm = 80, .multiprocessors = 4},
    {"portable_linear_one_step", "portable.product persistent", PLAIN(3000, 40, 96), .sm = 80, .multiprocessors = 2},
    {"portable_linear", "portable.product persistent", PLAIN(1000, 200, 500), .sm = 80, .multiprocessors = 4},
    {"portable_linear_deep", "portable.product", NORMED(700, 520, 512), .sm = 80, .multiprocessors = 2},
    {"portable_linear_shallow", "portable.product", PLAIN(300, 40, 96), .sm = 80},
    {"portable_linear_odd", "portable.product", PLAIN(77, 51, 35), BRAZEN_BF16, 80},
    {"portable_linear_normed", "portable.product", NORMED(260, 384, 288), .sm = 80},
    {"portable_conv", "portable.product", CONV("2,72,21,18", "72,3,3", 96, "x", SAME ", strides=[2,2]"), .sm = 80},
    {"portable_conv_edge", "portable.product", CONV("2,32,33,29", "32,3,3", 64, EDGED("x"), "group=1"), .sm = 80, .multiprocessors = 2},
    {"portable_stem", "portable.product", CONV("2,3,61,64", "3,7,7", 64, "x", "pads=[3,3,3,3], strides=[2,2]"), .sm = 80},
    {"grouped_conv", "portable.product", CONV("1,64,14,15", "16,3,3", 96, "x", SAME ", group=4")},
    {"narrow_groups", "portable.product", CONV("1,96,14,15", "4,3,3", 96, "x", SAME ", group=24")},
    {"groups_of_24", "portable.groups", CONV("2,72,19,17", "24,3,3", 72, BLURRED, SAME ", group=3")},
    {"groups_of_4", "portable.groups", CONV("5,64,7,6", "4,3,3", 64, BLURRED, SAME ", group=16")},
    {"groups_of_one_input", "portable.groups", CONV("2,24,21,18", "1,7,7", 48, BLURRED, "pads=[3,3,3,3], strides=[2,2], group=24")},
    {"groups_strided", "portable.groups",
     CONV("1,112,21,18", "56,3,2", 80, BLURRED, "pads=[2,0,1,1], strides=[2,1], dilations=[1,2], group=2"), .sm = 80},
    {"matmul", "portable.product", "a = input f32[3,70,50]\n b = input f32[3,50,74]\n y = MatMul(a, b)\n output y"},
    {"slim_matmul", "portable.slim", "a = input f32[3,150,70]\n b = input f32[3,70,44]\n y = MatMul(a, b)\n output y", BRAZEN_BF16},
    {"slim_channel_attention", "portable.slim turned",
     "x = input f32[2,200,40]\n w = random f32[40,288]\n u = random f32[96,16]\n"
     "q, k, v = Split(Transpose(Reshape(MatMul(x, w), [2,200,6,48]), perm=[0,2,3,1]), axis=1, num_outputs=3)\n"
     "y = MatMul(Reshape(Transpose(Attention(q, k, v), perm=[0,3,1,2]), [2,200,96]), u)\n output y"},
    {"slim_wide_heads", "portable.slim",
     "a = input f32[1,600,96]\n b = input f32[1,600,72]\n y = MatMul(Transpose(Tanh(a), perm=[0,2,1]), Tanh(b))\n output y"},
    {"slim_long_sum", "portable.slim",
     "a = input f32[2,3000,17]\n b = input f32[2,3000,20]\n y = Tanh(MatMul(Transpose(Tanh(a), perm=[0,2,1]), Tanh(b)))\n output y", .sm = 75},
    {"portable_attention", "portable.attention t2", SELF("1,2,530,64"), .sm = 80},
    {"portable_attention_peaked", "portable.attention staged",
     QKV("1,1,200,64", "1,1,900,64", "1,1,900,64") "y = MatMul(Softmax(Mul(s, 12.0)), v)\n output y", .sm = 80, .multiprocessors = 1},
    {"portable_attention_late_keys", "portable.attention t1",
     BIASED("2,1,90,40", "2,1,500,40", "2,1,500,72", "m = input bool[2,1,90,1]\n b = Where(Or(m, Greater(Range(0.0, 500.0, 1.0), 300.0)), 0.0, -inf)"), .sm = 80, .multiprocessors = 2},
    {"portable_attention_relative", "portable.attention staged", RELATIVE(70, 288, 18, 16), .sm = 80},
    {"portable_attention_reversed", "portable.attention",
     QKV("1,2,70,32", "1,2,150,32", "1,2,150,32") "y = Attention(q, k, v, scale=-3.0)\n output y", .sm = 80},
    {"rounded_attention", "portable.attention rounded 4x16x208 t2", ROUNDED("1,3,197,64", "1,3,197,64", "1,3,197,64", "s"), .multiprocessors = 2},
    {"rounded_attention_few", "portable.attention rounded t4", ROUNDED("1,1,37,64", "1,1,200,64", "1,1,200,64", "s")},
    {"rounded_attention_long", "portable.attention rounded t1 t2", ROUNDED("1,1,70,72", "1,1,1000,72", "1,1,1000,40", "s"), .sm = 80, .multiprocessors = 1},
    {"rounded_attention_bias", "portable.attention rounded",
     "t = random f32[3,49,49]\n m = input bool[5,1,1,49]\n"
     ROUNDED("5,3,49,32", "5,3,49,32", "5,3,49,32", "Add(" QDQ("Add(s, t)", 0.125, -7) ", Where(m, 0.0, -3e38))"), BRAZEN_F32, 75},
    {"level_tables", "hopper.product",
     "x = input f32[300,96]\n w = random f32[96,128]\n u = random f32[128,40]\n"
     "a = " QDQ("MatMul(" QDQ("x", 0.01, 0) ", " QDQ("w", 0.002, 0) ")", 0.015625, 7) "\n g = " QDQ("Mul(a, " QDQ("Sigmoid(a)", 0.003921, -128) ")", 0.00913, -99) "\n"
     "y = Mul(" QDQ("Erf(" QDQ("MatMul(g, " QDQ("u", 0.002, 0) ")", 0.01, -3) ")", 0.008, 2) ", Slice(x, [0], [40], [1]))\n output y"},
    {"dynamic_layers", "hopper.product patch",
     "x = input f32[2,3,37,42]\n" DYNAMIC_LAYER("a", "x", "16,3,3,3", SAME ", strides=[2,2]") DYNAMIC_LAYER("b", "HardSwish(a)", "72,16,1,1", "group=1")
     DYNAMIC_LAYER("c", "Relu(b)", "24,72,3,3", SAME) DYNAMIC_LAYER("y", "GlobalAveragePool(c)", "40,24,1,1", "group=1") "output y"},
    {"dynamic_depthwise", "general.depthwise strip",
     "x = input f32[2,24,19,22]\n" DYNAMIC_LAYER("a", BLURRED, "24,1,3,3", SAME ", group=24") DYNAMIC_LAYER("b", "a", "24,1,5,5", "pads=[2,2,2,2], group=24")
     "y = MaxPool(b, kernel_shape=[1,2])\n output y", .sm = 80},
    {"portable_split_linear", "portable.product", PLAIN(333, 1300, 450), BRAZEN_F32, 80, 16},
    {"portable_split_conv", "portable.product", CONV("2,3,61,64", "3,7,7", 64, "x", "pads=[3,3,3,3], strides=[2,2]"), BRAZEN_F32, 80},
    {"tf32_linear", "hopper.product", PLAIN(300, 392, 384), BRAZEN_F32, .is_tf32 = true},
    {"tf32_conv", "hopper.product patch", CONV("2,40,19,23", "40,3,3", 64, "Relu(x)", SAME), BRAZEN_F32, .multiprocessors = 3, .is_tf32 = true},
    {"tf32_attention", "hopper.attention", SELF("1,2,333,64"), BRAZEN_F32, .is_tf32 = true},
    {"portable_tf32_conv", "portable.product", CONV("2,20,21,18", "20,3,3", 96, "Relu(x)", SAME), BRAZEN_F32, 86, 4, .is_tf32 = true},
    {"portable_tf32_attention", "portable.attention fp32", SELF("1,2,130,64"), BRAZEN_F32, 86, .is_tf32 = true},
    {"split_matmul", "portable.product", "a = input f32[3,70,50]\n b = input f32[3,50,44]\n y = MatMul(a, b)\n output y", BRAZEN_F32},
    {"split_attention", "portable.attention fp32", SELF("1,2,530,64"), BRAZEN_F32, 80},
    {"split_attention_bias", "portable.attention fp32",
     BIASED("2,2,25,36", "2,2,77,36", "2,2,77,100", "b = random f32[1,2,25,77]"), BRAZEN_F32},
    {"portable_linear_i8", "portable.product persistent", TWO_LAYERS(700, 208, 256), .sm = 80, .multiprocessors = 3, .levels = BRAZEN_I8},
    {"portable_linear_split_u8", "portable.product split", PLAIN(49, 8208, 72), .sm = 80, .levels = BRAZEN_U8},
    {"portable_linear_f8", "portable.product", TWO_LAYERS(130, 400, 128), .sm = 89, .levels = BRAZEN_F8},
    {"portable_conv_u8", "portable.product", CONV("2,48,21,18", "48,3,3", 96, "x", SAME ", strides=[2,2]"), .sm = 80, .levels = BRAZEN_U8},
    {"narrow_groups_i8", "portable.product", CONV("1,96,14,15", "4,3,3", 96, "x", SAME ", group=24"), .levels = BRAZEN_I8},
    {"turing_conv_u8", "portable.product", CONV("1,32,21,18", "32,3,3", 40, "x", SAME), .sm = 75, .levels = BRAZEN_U8},
    {"turing_linear_i8", "portable.product", PLAIN(130, 200, 64), .sm = 75, .levels = BRAZEN_I8},
    {"turing_linear", "portable.product", PLAIN(1000, 200, 500), .sm = 75, .multiprocessors = 4},
    {"turing_linear_normed", "portable.product", NORMED(260, 520, 288), .sm = 75},
    {"turing_linear_bf16", "general.product", NORMED(77, 56, 35), BRAZEN_BF16, 75},
    {"turing_conv", "portable.product", CONV("2,72,21,18", "72,3,3", 96, "Relu(x)", SAME ", strides=[2,2]"), .sm = 75},
    {"turing_stem", "portable.product", CONV("2,3,61,64", "3,7,7", 64, "x", "pads=[3,3,3,3], strides=[2,2]"), .sm = 75},
    {"turing_stem_bf16", "general.product", CONV("2,3,61,64", "3,7,7", 64, "x", "pads=[3,3,3,3], strides=[2,2]"), BRAZEN_BF16, 75},
    {"turing_attention", "portable.attention staged", SELF("1,2,530,64"), .sm = 75},
    {"turing_attention_wide", "portable.attention staged", BIASED("1,2,90,128", "1,2,190,128", "1,2,190,128", "b = random f32[1,2,90,190]"), .sm = 75},
    {"attention_of_frames", "portable.attention 4x16x16", SELF("37,3,8,64")},
    {"attention_30", "portable.attention staged", SELF("3,2,64,30")},
    {"attention_36_by_10", "portable.attention staged", ATTENTION("1,2,70,36", "1,2,300,36", "1,2,300,10")},
    {"attention_wide", "portable.attention", ATTENTION("1,2,90,128", "1,2,150,128", "1,2,150,80")},
    {"attention_bias", "portable.attention staged", BIASED("5,3,49,32", "5,3,49,32", "5,3,49,32", "b = random f32[1,3,49,49]")},
    {"attention_relative_fp32", "portable.attention fp32", RELATIVE(35, 35, 5, 7), BRAZEN_F32},
    {"attention_mask", "portable.attention",
     BIASED("2,2,70,48", "2,2,140,48", "2,2,140,48", "m = input bool[2,1,1,140]\n b = Where(m, 0.0, -inf)")},

    {"depthwise", "general.depthwise strip", CONV("2,40,15,17", "1,3,3", 40, "x", SAME ", group=40")},
    {"depthwise_strided", "general.depthwise strip", CONV("1,24,19,22", "1,5,5", 24, "x", "pads=[2,2,2,2], strides=[2,2], group=24")},
    {"depthwise_dilated", "general.depthwise strip", CONV("2,16,31,37", "1,3,3", 16, BLURRED, "pads=[4,14,3,14], dilations=[4,14], group=16")},
    {"depthwise_u8", "general.depthwise strip", CONV("2,40,15,17", "1,3,3", 40, "x", SAME ", group=40"), .levels = BRAZEN_U8},
    {"depthwise_f8", "general.depthwise strip", CONV("1,6,19,22", "1,5,5", 6, "x", "pads=[2,2,2,2], strides=[2,2], group=6"), .levels = BRAZEN_F8},
    {"depthwise_fp32", "general.depthwise strip", CONV("1,6,14,14", "1,7,7", 6, "Tanh(x)", "pads=[3,3,3,3], group=6"), BRAZEN_F32},
    {"depthwise_with_skip", "general.depthwise strip",
     "x = input f32[1,12,70,13]\n w = random f32[12,12,1,1]\n d = random f32[12,1,7,2]\n h = Conv(x, w)\n"
     "y = Add(Conv(Relu(h), d, pads=[2,3,4,0], dilations=[1,3], group=12), h)\n output y", .multiprocessors = 1},
    {"depthwise_volume", "general.depthwise strip staged", DEPTHWISE_VOLUME("2,24,5,9,11", "24,1,3,3,3", "pads=[1,1,1,1,1,1], group=24")},
    {"depthwise_volume_strided", "general.depthwise", DEPTHWISE_VOLUME("3,6,8,9,7", "6,1,5,3,2", "pads=[2,1,0,1,1,1], strides=[2,2,1], group=6")},
    {"depthwise_volume_halved", "general.depthwise staged", DEPTHWISE_VOLUME("1,48,7,13,19", "48,1,3,3,3", "pads=[1,1,1,1,1,1], strides=[2,2,2], group=48"), .sm = 75},
    {"depthwise_7x7", "portable.depthwise", CONV("3,40,14,19", "1,7,7", 40, BLURRED, "pads=[3,3,3,3], group=40"), .multiprocessors = 1},
    {"depthwise_5x5_strided", "portable.depthwise", CONV("5,24,13,9", "1,5,5", 24, BLURRED, "pads=[2,1,2,2], strides=[2,2], group=24"), BRAZEN_BF16, 80, 1},
    {"depthwise_tall", "portable.depthwise", CONV("1,16,30,19", "1,19,7", 16, BLURRED, "pads=[9,3,9,3], group=16"), .multiprocessors = 1},
    {"depthwise_wide", "portable.depthwise",
     "x = input f32[1,16,37,45]\n w = random f32[16,16,1,1]\n d = random f32[16,1,4,17]\n h = Conv(x, w)\n"
     "y = Add(Conv(Relu(h), d, pads=[2,7,4,9], dilations=[2,1], group=16), h)\n output y", .sm = 75},
    {"one_row", "thin.product", PLAIN(1, 2048, 1000)},
    {"few_rows_normed", "thin.product", NORMED(3, 384, 50)},
    {"thin_stem", "thin.product", CONV("1,3,31,30", "3,3,3", 4, "x", SAME ", strides=[2,2]")},
    {"few_columns", "thin.product", PLAIN(999, 32, 3)},
    {"one_row_u8", "thin.product", PLAIN(1, 2048, 100), .levels = BRAZEN_U8},
    {"few_columns_f8", "thin.product", PLAIN(999, 32, 3), .levels = BRAZEN_F8},
    {"linear_f8_emulated", "general.product", PLAIN(45, 676, 110), .sm = 86, .levels = BRAZEN_F8},
    {"conv_wide_groups_i8", "general.product", CONV("1,260,9,7", "130,3,3", 20, "x", SAME ", group=2"), .levels = BRAZEN_I8},
    {"linear_fp32", "general.product", PLAIN(333, 130, 450), BRAZEN_F32, .sm = 86, .multiprocessors = 16},
    {"linear_deep_fp32", "general.product 16x16", PLAIN(45, 676, 110), BRAZEN_F32, .sm = 86},
    {"linear_shallow_fp32", "general.product", PLAIN(70, 67, 33), BRAZEN_F32, .sm = 86},
    {"conv_deep_fp32", "general.product", CONV("1,48,9,7", "24,3,3", 40, "x", SAME ", group=2"), BRAZEN_F32, .sm = 86},
    {"conv_fp32", "general.product", CONV("2,6,21,18", "3,3,3", 20, "x", SAME ", group=2"), BRAZEN_F32, .sm = 86},
    {"attention_fp32", "general.attention",
     BIASED("2,2,45,70", "2,2,77,70", "2,2,77,150", "b = random f32[1,2,45,77]"), BRAZEN_F32},
    {"norm", "general.norm", "g = positive f32[384]\n" ONE("131,384", "LayerNormalization(x, g, g)")},
    {"norm_of_joined_rows", "general.norm",
     "g = positive f32[40]\n x = input f32[3,21,80]\n h = Tanh(x)\n rest = Softmax(Slice(h, [1,0], [21,40], [1,2]))\n"
     "y = LayerNormalization(Concat(Slice(h, [0,36], [1,76], [1,2]), rest, axis=1), g, g)\n output y"},
    {"norm_long", "general.norm", "g = positive f32[40001]\n" ONE("2,40001", "LayerNormalization(x, g, g)"), BRAZEN_F32},
    {"group_norm", "general.group_norm", GROUPED("GroupNormalization(h, g, g, num_groups=8)"), .multiprocessors = 7},
    {"group_norm_reshaped", "general.moments",
     GROUPED("Reshape(InstanceNormalization(Reshape(h, [2,4,-1]), Slice(g, [0], [4]), Slice(g, [4], [8])), [2,80,59,61])"), BRAZEN_F32},
    {"group_norm_of_all", "general.group_norm", GROUPED("Reshape(InstanceNormalization(Reshape(h, [2,1,-1]), Slice(g, [0], [1]), Slice(g, [1], [2])), [2,80,59,61])")},
    {"group_norm_long_rows", "general.group_norm", GROUPED("GroupNormalization(h, g, g, num_groups=1)")},
    {"instance_norm", "general.group_norm", GROUPED("InstanceNormalization(h, g, g)")},
    {"scale_rows", "general.scale_rows", PLAIN(77, 200, 64), .levels = BRAZEN_I8, .by_rows = true},
    {"scale_rows_normed", "general.scale_rows", NORMED(131, 384, 96), .levels = BRAZEN_I8, .by_rows = true},
    {"softmax_planar", "general.softmax planar", ONE("3,21,13,11", "Softmax(x, axis=1)"), .multiprocessors = 1},
    {"softmax_short", "general.softmax short", ONE("328,21", "Softmax(Mul(Relu(x), 9.0))"), .multiprocessors = 1},
    {"softmax_short_scaled", "general.softmax short", "g = random f32[10]\n" ONE("462,10", "Mul(Softmax(x), g)"), BRAZEN_F32, .multiprocessors = 1},
    {"softmax_odd", "general.softmax", ONE("67,393", "Softmax(x)"), .multiprocessors = 1},
    {"norm_planar", "general.norm planar", "g = positive f32[136]\n" ONE("2,136,77", "LayerNormalization(Transpose(x, perm=[0,2,1]), g, g)"), .multiprocessors = 1},
    {"softmax", "general.softmax", ONE("7,1000", "Softmax(Mul(x, 9.0))"), BRAZEN_F32},
    {"reduce_along", "general.reduce", ONE("3,30001", "ReduceMax(x, [1])")},
    {"reduce_across", "general.reduce", ONE("2,3000,24", "ReduceMean(Abs(x), [1])")},
    {"reduce_few_across", "general.reduce", ONE("2,8,1100", "ReduceMean(Abs(x), [1])")},
    {"reduce_few_along", "general.reduce", ONE("500,7", "ReduceSum(Abs(x), [1])")},
    {"reduce_long_along", "general.reduce", ONE("1,600001", "ReduceMean(Abs(x), [1])"), BRAZEN_F32},
    {"reduce_long_across", "general.reduce", ONE("1,1100,72", "ReduceMax(x, [1])"), .sm = 80},
    {"reduce_weighted", "general.reduce", "w = input f32[40,12,1]\n" ONE("40,12,32", "ReduceSum(Mul(Abs(Add(x, 0.25)), Exp(w)), [1])")},
    {"reduce_rows", "general.reduce rows", ONE("2,1500,40", "ReduceMean(x, [1])"), .multiprocessors = 4},
    {"argmax_short", "general.reduce short", ONE("328,21", "ArgMax(Round(Mul(x, 3.0)), axis=1)"), .multiprocessors = 2},
    {"reduce_short", "general.reduce short", ONE("150,6", "ReduceMean(x, [1])"), BRAZEN_F32, .multiprocessors = 1},
    {"argmax", "general.reduce", ONE("5,300,6", "ArgMax(x, axis=1)"), BRAZEN_F32},
    {"scan_along", "general.scan", ONE("5,9000", "CumSum(Abs(x), 1)")},
    {"scan_short", "general.scan", ONE("300,7", "CumSum(x, 1)"), BRAZEN_F32},
    {"scan_long_along", "general.scan", ONE("2,70001", "CumSum(Cast(Greater(x, 0.0), to=\"i64\"), 1)"), BRAZEN_F32},
    {"scan_long_across", "general.scan", ONE("1,1100,72", "CumSum(Abs(x), 1)"), BRAZEN_F32},
    {"scan", "general.scan", ONE("3,100,5", "CumSum(x, 1)"), BRAZEN_F32},
    {"top_short", "general.top short", TOP("9,50", "x", 7, 1), BRAZEN_F32},
    {"top", "general.top rows", TOP("3,8400", "x", 300, 1), BRAZEN_F32},
    {"top_tied", "general.top rows", TOP("3,5000", "Log(Round(Mul(x, 3.0)))", 2200, 0)},
    {"top_integers", "general.top rows", TOP("5,900", "Cast(Mul(x, 40.0), to=\"i64\")", 128, 1), BRAZEN_F32},
    {"top_long", "general.top chunks best", TOP("2,70001", "Floor(Mul(x, 512.0))", 200, 0), BRAZEN_F32},
    {"top_sorts_all", "general.top chunks merged", TOP("2,9001", "Relu(x)", 9001, 1), BRAZEN_F32},
    {"scatter", "general.scatter",
     "at = input i64[9,30]\n new = input f32[9,30]\n" ONE("4,30", "ScatterElements(x, at, new, reduction=\"add\")"), BRAZEN_F32},
    {"compact", "general.compact rows", ONE("2500", "NonZero(Greater(x, 0.25))"), BRAZEN_F32},
    {"compact_long", "general.compact counts chunks", ONE("300001", "NonZero(Greater(x, 0.25))"), BRAZEN_F32},
    {"nms", "general.nms", "s = input f32[2,3,700]\n" ONE("2,700,4", "NonMaxSuppression(x, s, [40], 0.3, 0.1)"), BRAZEN_F32},
    {"nms_in_batches", "general.nms",
     "s = input f32[1,2,5000]\n" ONE("1,5000,4", "NonMaxSuppression(x, Round(Mul(s, 9.0)), [5000], 0.4)"), BRAZEN_F32},
    {"roi_align", "general.roi_align",
     "at = input f32[5,4]\n" ONE("2,24,9,11", "RoiAlign(x, Mul(at, [4.0,4.0,20.0,20.0]), [0,1,1,0,1], output_height=2, output_width=3)")},
    {"roi_align_by_maximum", "general.roi_align",
     "at = input f32[5,4]\n" ONE("2,24,9,11", "RoiAlign(x, Mul(at, [4.0,4.0,20.0,20.0]), [0,1,1,0,1], output_width=3, mode=\"max\")")},
    {"fp64", "general.product",
     "x = input f64[2,37,21]\n t, at = TopK(Pad(Relu(x), [0,0,1,0,0,2], 0.1), [21])\n"
     "y = MatMul(Softmax(CumSum(t, 1)), Transpose(Gelu(x), perm=[0,2,1]))\n output y", BRAZEN_F32},
    {"gather", "general.gather", "at = input i64[5,3]\n" ONE("4,40", "Gather(x, at)")},
    {"transpose", "general.map across", ONE("2,48,33,35", "Transpose(Sigmoid(x), perm=[0,2,3,1])"), .multiprocessors = 2},
    {"slices", "general.map", ONE("9,64", "Sub(Slice(x, [8], [32], [1]), Slice(x, [61], [37], [1], [-1]))")},
    {"swapped_pairs", "general.map", ONE("9,32,2", "Add(x, Tanh(Slice(x, [1], [-3], [2], [-1])))")},
    {"concat", "general.concat", ONE("2,7,24", "Concat(x, Exp(x), x, axis=1)")},
    {"concat_transposed", "general.concat across stored", ONE("2,48,20", "Transpose(Concat(x, Exp(x), axis=2), perm=[0,2,1])")},
    {"sample", "general.sample", "at = input f32[2,5,7,2]\n" ONE("2,24,9,11", "GridSample(x, CumSum(at, 2))")},
    {"sample_of_two_maps", "general.sample",
     "at = input f32[2,1,1,2]\n around = random f32[5,7,2]\n u, v = Split(Add(at, around), axis=3, num_outputs=2)\n"
     ONE("2,3,9,11", "GridSample(x, Concat(Sub(Div(u, 0.7), 0.1), Mul(Tanh(v), 1.3), axis=3))"), BRAZEN_F32},
    {"sample_border", "general.sample",
     "at = input f32[3,9,9,2]\n" ONE("3,1,6,5", "GridSample(x, Mul(at, 1.5), padding_mode=\"border\", align_corners=1)"), BRAZEN_F32},
    {"pad", "general.pad", ONE("2,3,9,8", "Pad(x, [0,0,2,1,0,0,3,4], mode=\"reflect\")")},
    {"pool", "general.pool", ONE("2,16,13,12", "AveragePool(x, kernel_shape=[3,3], strides=[2,2], " SAME ")")},
    {"pool_strips", "general.pool strip", ONE("2,24,19,14", "MaxPool(" BLURRED ", kernel_shape=[5,6], pads=[2,1,2,4])"), .multiprocessors = 1},
    {"pool_strips_mean", "general.pool strip", ONE("3,6,13,12", "AveragePool(" BLURRED ", kernel_shape=[3,4], pads=[1,2,1,1])"), .multiprocessors = 1},
    {"pool_strips_padded", "general.pool strip",
     ONE("1,5,9,11", "AveragePool(x, kernel_shape=[5,3], pads=[2,1,2,1], count_include_pad=1)"), BRAZEN_F32, 75},
    {"resize", "general.resize 1x4", ONE("1,16,9,11", "Resize(x, _, _, [1,16,31,20], mode=\"linear\")"), .multiprocessors = 1},
    {"resize_strips", "general.resize strip",
     ONE("2,24,9,11", "MaxPool(Resize(x, _, _, [2,24,61,37], mode=\"cubic\"), kernel_shape=[2,2])"), .multiprocessors = 1},
    {"resize_planes", "general.resize strip", ONE("2,21,9,11", "Resize(x, _, _, [2,21,70,88], mode=\"linear\")"), .multiprocessors = 4},
    {"resize_to_planes", "general.resize strip", ONE("2,9,13,19", "Resize(Transpose(x, perm=[0,3,1,2]), _, _, [2,19,70,88], mode=\"linear\")"), .multiprocessors = 4},
    {"resize_odd_planes", "general.resize staged", ONE("1,5,9,11", "Sigmoid(Resize(x, _, _, [1,5,71,131], mode=\"linear\"))"), .multiprocessors = 1},
    {"resize_long_odd_rows", "general.resize staged",
     "s = input f32[1,19,201,21]\n" ONE("1,5,40,21", "Add(s, Transpose(Resize(Transpose(x, perm=[0,3,1,2]), _, _, [1,21,19,201], mode=\"cubic\"), perm=[0,2,3,1]))"), BRAZEN_F32, .multiprocessors = 1},
    {"resize_half_sectors", "general.resize strip", ONE("2,9,9,11", "Resize(x, _, _, [2,9,75,100], mode=\"linear\")"), BRAZEN_F32, .multiprocessors = 1},
    {"resize_of_taps", "general.resize strip",
     "x = input f32[1,256,23,20]\n w = random f32[16,256,3,3]\n"
     "y = Tanh(Conv(Resize(x, _, _, [1,256,81,70], mode=\"linear\"), w, " SAME "))\n output y", .multiprocessors = 1},
    {"resize_shrunk_planes", "general.resize staged", ONE("2,3,60,400", "Sigmoid(Resize(x, _, _, [2,3,27,107], mode=\"cubic\", antialias=1))"), .multiprocessors = 1},
    {"resize_shrunk_pixels", "general.resize staged",
     ONE("2,70,301,3", "Transpose(Resize(Transpose(x, perm=[0,3,1,2]), _, _, [2,3,21,48], mode=\"linear\", antialias=1), perm=[0,2,3,1])"), BRAZEN_F32, .multiprocessors = 1},
    {"resize_antialiased", "general.resize", ONE("1,3,60,70", "Resize(x, _, _, [1,3,21,20], mode=\"cubic\", antialias=1)")},
};
// clang-format on
const int kernel_case_count = BZ_COUNT(kernel_cases);

unsigned variants_met(const kernel_case *given, const bz_candidate *candidate) {
    const char *word = given->variants;
    if (strncmp(candidate->name, word, strcspn(word, " ")) != 0) return 0;
    unsigned met = 1;
    for (unsigned bit = 2; (word = strchr(word, ' ')); bit *= 2, word++)
        if (memmem(candidate->name, strlen(candidate->name), word, 1 + strcspn(word + 1, " ")))
            met |= bit;
    return met;
}

unsigned all_variants(const kernel_case *given) {
    unsigned all = 1;
    for (const char *letter = given->variants; *letter; letter++)
        if (*letter == ' ') all = 2 * all + 1;
    return all;
}

prepared_case prepare_kernel_case(const kernel_case *given) {
    prepared_case prepared = {.source = test_parse("%s\n", given->text),
                              .gpu = bz_cuda_target(given->sm ? given->sm : 90)};
    if (given->multiprocessors) prepared.gpu.multiprocessors = given->multiprocessors;
    prepared.graph = test_specialize(prepared.source);
    const bz_level_rule every_product = {.input = test_coding(given->levels),
                                         .by_rows = given->by_rows};
    const bz_pass_options options = {.level_rules = &every_product,
                                     .level_rule_count = given->levels != 0,
                                     .precision = given->precision ? given->precision : BRAZEN_F16,
                                     .rounds_to_tf32 = given->is_tf32,
                                     .target = &prepared.gpu};
    EXPECT_OK(bz_optimize(prepared.graph, &options, err));
    EXPECT_OK(bz_cuda_prepare(prepared.graph, &prepared.gpu, err));
    EXPECT_OK(bz_list_kernel_steps(prepared.graph, &prepared.gpu, options.precision,
                                   &prepared.steps, err));
    EXPECT_OK(bz_note_ranges(prepared.graph, &prepared.gpu, &prepared.steps, err));
    EXPECT_OK(
        bz_list_fusions(prepared.graph, &prepared.gpu, &(bz_placements){0}, &prepared.steps, err));
    return prepared;
}

bz_candidates list_candidates(const prepared_case *prepared, const bz_kernel_step *step) {
    bz_candidates candidates;
    EXPECT_OK(step->fusion ? bz_list_fused_candidates(step, &prepared->gpu, &candidates, err)
                           : bz_cuda_list_candidates(step, &prepared->gpu, &candidates, err));
    return candidates;
}

void free_prepared_case(prepared_case *prepared) {
    bz_arena_free(&prepared->arena);
    bz_graph_destroy(prepared->graph);
    brazen_graph_destroy(prepared->source);
}

int run_kernel_cases(void (*test)(void **state), int argc, char **argv) {
    struct CMUnitTest tests[BZ_COUNT(kernel_cases)];
    size_t count = 0;
    const bool listing = argc == 2 && strcmp(argv[1], "--list") == 0;
    for (const kernel_case *one = kernel_cases; one < kernel_cases + kernel_case_count; one++) {
        bool wanted = argc == 1;
        for (int i = 1; i < argc; i++) wanted |= strcmp(argv[i], one->name) == 0;
        if (listing) puts(one->name);
        if (wanted)
            tests[count++] = (struct CMUnitTest){one->name, test, .initial_state = (void *)one};
    }
    if (listing) return 0;
    return count ? _cmocka_run_group_tests("kernels", tests, count, NULL, NULL) : 1;
}
