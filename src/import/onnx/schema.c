#include "import/onnx/schema.h"

#include "base/error.h"
#include "base/number.h"

// By TensorProto.DataType.
static const char *const type_names[] = {"undefined",
                                         "f32",
                                         "u8",
                                         "i8",
                                         "u16",
                                         "i16",
                                         "i32",
                                         "i64",
                                         "string",
                                         "bool",
                                         "f16",
                                         "f64",
                                         "u32",
                                         "u64",
                                         "complex64",
                                         "complex128",
                                         "bf16",
                                         "f8",
                                         "float8e4m3fnuz",
                                         "float8e5m2",
                                         "float8e5m2fnuz",
                                         "uint4",
                                         "int4",
                                         "float4e2m1",
                                         "float8e8m0",
                                         "uint2",
                                         "int2"};

const char *bz_onnx_type_name(int64_t code) {
    return code >= 0 && code < BZ_COUNT(type_names) ? type_names[code] : "unknown";
}

brazen_dtype bz_dtype_of_onnx(int64_t code) { return bz_dtype_named(bz_onnx_type_name(code)); }

bz_onnx_small_type bz_small_type_of_onnx(int64_t code) {
    enum { UINT4 = 21, INT4 = 22, UINT2 = 25, INT2 = 26 };
    const int bits = code == UINT4 || code == INT4 ? 4 : code == UINT2 || code == INT2 ? 2 : 0;
    return (bz_onnx_small_type){bits, code == INT4 || code == INT2 ? BRAZEN_I8 : BRAZEN_U8};
}

int bz_onnx_type_code(brazen_dtype dtype) {
    int code = BZ_COUNT(type_names) - 1;
    while (code > 0 && bz_dtype_of_onnx(code) != dtype) code--;
    return code;
}
