// Arrays of other libraries, through DLPack.
#include "native.h"

#include "base/number.h"
#include "base/shape.h"

#include <dlpack/dlpack.h>

// DLPack 1.0 is newer than some distributions' header.
enum { DLPACK_BOOL = 6, DLPACK_READ_ONLY = 1, DLPACK_IS_COPIED = 2 };
typedef struct {
    uint32_t major_version, minor_version;
    void *manager, *deleter;
    uint64_t flags;
    DLTensor tensor;
} versioned_tensor;

static brazen_dtype dtype_of(DLDataType type) {
    static const uint8_t codes[BZ_DTYPE_END] = {
        [BRAZEN_F32] = kDLFloat,    [BRAZEN_F16] = kDLFloat, [BRAZEN_BF16] = kDLBfloat,
        [BRAZEN_F64] = kDLFloat,    [BRAZEN_I8] = kDLInt,    [BRAZEN_I16] = kDLInt,
        [BRAZEN_I32] = kDLInt,      [BRAZEN_I64] = kDLInt,   [BRAZEN_U8] = kDLUInt,
        [BRAZEN_U16] = kDLUInt,     [BRAZEN_U32] = kDLUInt,  [BRAZEN_U64] = kDLUInt,
        [BRAZEN_BOOL] = DLPACK_BOOL};
    for (brazen_dtype dtype = 1; (int)dtype < BZ_DTYPE_END && type.lanes == 1; dtype++)
        if (codes[dtype] == type.code && 8 * brazen_dtype_size(dtype) == type.bits) return dtype;
    return 0;
}

static bool is_dense(const DLTensor *array) {
    int64_t step = 1;
    bool dense = true;
    for (int axis = array->ndim - 1; array->strides && axis >= 0; step *= array->shape[axis--])
        dense &= array->shape[axis] == 1 || array->strides[axis] == step;
    return dense || step == 0;
}

// With `strides`, which are in elements, the array need not be dense.
static brazen_status describe(const DLTensor *array, brazen_tensor *out, brazen_shape *strides,
                              brazen_error *err) {
    const DLDeviceType place = array->device.device_type;
    const char *problem = NULL;
    out->dtype = dtype_of(array->dtype);
    if (!out->dtype) problem = "has an element type that no engine takes";
    else if (array->ndim > BRAZEN_MAX_RANK) problem = "has more than 8 axes";
    else if (!strides && !is_dense(array)) problem = "is not contiguous in row-major order";
    else if (place != kDLCPU && place != kDLCUDAHost && place != kDLCUDA && place != kDLCUDAManaged)
        problem = "is neither in the host's memory nor in an NVIDIA GPU's";
    if (problem) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' %s", out->name, problem);
    out->memory = place == kDLCPU || place == kDLCUDAHost ? BRAZEN_HOST : BRAZEN_CUDA;
    out->data = (char *)array->data + array->byte_offset;
    out->shape.rank = array->ndim;
    for (int axis = 0; axis < array->ndim; axis++) out->shape.dims[axis] = array->shape[axis];
    if (strides) strides->rank = array->ndim;
    for (int axis = 0; strides && axis < array->ndim; axis++)
        strides->dims[axis] = array->strides
                                  ? array->strides[axis]
                                  : bz_elements_between(out->shape, axis + 1, array->ndim);
    return BRAZEN_OK;
}

static brazen_status describe_versioned(const versioned_tensor *array, bool is_written,
                                        brazen_tensor *out, brazen_shape *strides,
                                        brazen_error *err) {
    if (array->major_version != 1)
        return bz_fail(err, BRAZEN_UNSUPPORTED, "'%s' is of DLPack %u, expected 1", out->name,
                       array->major_version);
    if (is_written && array->flags & (DLPACK_READ_ONLY | DLPACK_IS_COPIED))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the array for '%s' cannot be written", out->name);
    return describe(&array->tensor, out, strides, err);
}

// Gives the tensor, and another whose shape is its strides if it `may_have_gaps`. The capsule is
// only looked at, so it still frees the array when it goes.
static PyObject *read_dlpack(PyObject *self, PyObject *args) {
    (void)self;
    brazen_tensor tensor = {0};
    PyObject *capsule = NULL;
    int is_written = 0, may_have_gaps = 0;
    if (!PyArg_ParseTuple(args, "sOpp", &tensor.name, &capsule, &is_written, &may_have_gaps))
        return NULL;
    brazen_tensor steps = tensor;
    brazen_shape *strides = may_have_gaps ? &steps.shape : NULL;
    const bool is_versioned = PyCapsule_IsValid(capsule, "dltensor_versioned");
    const void *array =
        PyCapsule_GetPointer(capsule, is_versioned ? "dltensor_versioned" : "dltensor");
    if (!array) return NULL;
    brazen_error err;
    const brazen_status status =
        is_versioned
            ? describe_versioned(array, is_written, &tensor, strides, &err)
            : describe(&((const DLManagedTensor *)array)->dl_tensor, &tensor, strides, &err);
    return bz_py_check(status, &err) ? bz_py_from_tensors((brazen_tensor[]){tensor, steps}, 2)
                                     : NULL;
}

PyMethodDef bz_py_array_functions[] = {{"read_dlpack", read_dlpack, METH_VARARGS}, {0}};
