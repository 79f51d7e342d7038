// A plugin with one custom op: the cost volume of optical-flow networks.
//
//     cc -O2 -shared -fPIC -I include examples/plugin/correlation.c -o correlation.so
//     brazen build flow.onnx --plugin correlation.so
//
// example.Correlation(a[B,C,H,W], b[B,C,H,W], radius=R) gives [B,(2R+1)^2,H,W]: the mean over the
// channels of a's pixel times b's, for each shift of b up to R either way. Outside b it is zero.
#include <brazen/plugin.h>

#include <string.h>

static const char *shapes(const brazen_op_call *call) {
    if (call->input_count != 2 || call->output_count != 1)
        return "it has two inputs and one output";
    const brazen_tensor *a = &call->inputs[0], *b = &call->inputs[1];
    if (a->dtype != BRAZEN_F32 || b->dtype != BRAZEN_F32 || a->shape.rank != 4 ||
        b->shape.rank != 4 || memcmp(a->shape.dims, b->shape.dims, 4 * sizeof(int64_t)) != 0)
        return "its inputs must be floats of one shape [B,C,H,W]";
    const brazen_attr *radius = call->attrs; // the only one that it lists
    if (call->attr_count != 1 || radius->kind != BRAZEN_ATTR_INTS || radius->count != 1 ||
        radius->ints[0] < 0 || radius->ints[0] > 100)
        return "'radius' must be a whole number from 0 to 100";
    const int64_t side = 2 * radius->ints[0] + 1;
    call->outputs[0].shape = a->shape;
    call->outputs[0].shape.dims[1] = side * side;
    return NULL;
}

static void run(const brazen_op_call *call) {
    const int64_t *size = call->inputs[0].shape.dims;
    const int64_t channels = size[1], height = size[2], width = size[3], plane = height * width;
    const int64_t radius = call->attrs[0].ints[0], side = 2 * radius + 1;
    const float *a = call->inputs[0].data, *b = call->inputs[1].data;
    float *out = call->outputs[0].data;
    for (int64_t at = 0; at < size[0] * side * side * plane; at++) {
        const int64_t x = at % width, y = at / width % height, shift = at / plane % (side * side);
        const int64_t u = x + shift % side - radius, v = y + shift / side - radius;
        const int64_t image = at / plane / (side * side) * channels * plane;
        float sum = 0;
        for (int64_t c = 0; u >= 0 && u < width && v >= 0 && v < height && c < channels; c++)
            sum += a[image + c * plane + y * width + x] * b[image + c * plane + v * width + u];
        out[at] = sum / (float)channels;
    }
}

static const char cuda[] =
    "__device__ float compute(const Inputs &in, int output, i64 at) {\n"
    "    constexpr i64 C = IN0_DIM1, H = IN0_DIM2, W = IN0_DIM3, R = ATTR_radius, S = 2 * R + 1;\n"
    "    const i64 x = at % W, y = at / W % H, shift = at / (H * W) % (S * S);\n"
    "    const i64 u = x + shift % S - R, v = y + shift / S - R, image = at / (S * S * H * W) * "
    "C;\n"
    "    if (u < 0 || u >= W || v < 0 || v >= H) return 0;\n"
    "    float sum = 0;\n"
    "    for (i64 c = image; c < image + C; c++)\n"
    "        sum += in.in0((c * H + y) * W + x) * in.in1((c * H + v) * W + u);\n"
    "    return sum / C;\n"
    "}\n";

const brazen_custom_op *brazen_plugin_ops(void) {
    static const brazen_custom_op ops[] = {{"example.Correlation", "radius", shapes, run, cuda},
                                           {0}};
    return ops;
}
