// Tensors as files lay them out: checking their bounds, and making them dense.
#include "base/shape.h"
#include "import/checkpoint/formats.h"

#include <string.h>

void bz_set_dense_strides(bz_stored_tensor *tensor) {
    uint64_t stride = 1; // may wrap, in a tensor with no elements
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        tensor->strides[axis] = (int64_t)stride;
        stride *= (uint64_t)tensor->shape.dims[axis];
    }
}

// The index of the last element, counted from the first. Negative when the strides are unusable.
static int64_t last_index(const bz_stored_tensor *tensor) {
    int64_t last = 0, step;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (__builtin_mul_overflow(tensor->shape.dims[axis] - 1, tensor->strides[axis], &step) ||
            step < 0 || __builtin_add_overflow(last, step, &last))
            return -1;
    return last;
}

brazen_status bz_place_tensor(bz_stored_tensor *tensor, bz_bytes storage, int64_t offset,
                              brazen_error *err) {
    BZ_TRY(bz_check_shape(tensor->shape, err));
    if (!tensor->dtype || bz_elements(tensor->shape) == 0) return BRAZEN_OK;
    const size_t element = brazen_dtype_size(tensor->dtype);
    const int64_t stored = (int64_t)(storage.size / element), last = last_index(tensor);
    if (offset < 0 || last < 0 || last >= stored - offset)
        return bz_fail(err, BRAZEN_BAD_FILE, "its %s elements reach outside its data",
                       bz_shape_text(tensor->shape).text);
    tensor->data = storage.data + (size_t)offset * element;
    return BRAZEN_OK;
}

static bool is_dense(const bz_stored_tensor *tensor) {
    bz_stored_tensor dense = *tensor;
    bz_set_dense_strides(&dense);
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (tensor->shape.dims[axis] > 1 && tensor->strides[axis] != dense.strides[axis])
            return false;
    return true;
}

static void gather(const bz_stored_tensor *tensor, uint8_t *to) {
    const size_t element = brazen_dtype_size(tensor->dtype);
    int64_t index[BRAZEN_MAX_RANK] = {0}, offset = 0;
    for (int64_t left = bz_elements(tensor->shape); left > 0; left--, to += element) {
        const uint8_t *from = tensor->data + (size_t)offset * element;
        for (size_t i = 0; i < element; i++) to[i] = from[tensor->big_endian ? element - 1 - i : i];
        for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
            if (++index[axis] < tensor->shape.dims[axis]) {
                offset += tensor->strides[axis];
                break;
            }
            offset -= (index[axis] - 1) * tensor->strides[axis];
            index[axis] = 0;
        }
    }
}

// Once a tensor is copied its pages of the file need not stay in memory. They can be read again.
static void release_pages(const bz_checkpoint *checkpoint, const bz_stored_tensor *tensor) {
    const size_t size = (size_t)(last_index(tensor) + 1) * brazen_dtype_size(tensor->dtype);
    for (int i = 0; i < checkpoint->files.count; i++) {
        const bz_bytes file = checkpoint->files.items[i];
        if ((uintptr_t)tensor->data - (uintptr_t)file.data < file.size)
            bz_drop_pages((bz_bytes){tensor->data, size});
    }
}

brazen_status bz_checkpoint_read(bz_checkpoint *checkpoint, const bz_stored_tensor *stored,
                                 brazen_tensor *out, brazen_error *err) {
    if (!stored->dtype)
        return bz_fail(err, BRAZEN_UNSUPPORTED, "tensor '%s' has a type that Brazen lacks (%s)",
                       stored->name, stored->type_name);
    *out = (brazen_tensor){.name = stored->name,
                           .dtype = stored->dtype,
                           .shape = stored->shape,
                           .data = (void *)stored->data};
    const size_t size = brazen_tensor_bytes(out);
    const bool plain = size && is_dense(stored) && !stored->big_endian;
    if (plain && (uintptr_t)stored->data % brazen_dtype_size(stored->dtype) == 0) return BRAZEN_OK;
    if (size > checkpoint->copy_allowance)
        return bz_fail(err, BRAZEN_BAD_FILE, "tensor '%s' (%s) is far larger than its file",
                       stored->name, bz_shape_text(stored->shape).text);
    checkpoint->copy_allowance -= size;
    out->data = bz_alloc(&checkpoint->arena, size, 1);
    if (!out->data) return bz_out_of_memory(err);
    if (plain) memcpy(out->data, stored->data, size);
    else gather(stored, out->data);
    if (size) release_pages(checkpoint, stored);
    return BRAZEN_OK;
}
