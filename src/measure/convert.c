#include "measure/convert.h"

#include "base/number.h"
#include "base/shape.h"
#include "base/threads.h"

enum { CHUNK = 1 << 17 }; // elements

typedef struct {
    const brazen_tensor *to, *from;
    double scale;
} conversion;

static void convert_chunk(void *job, int64_t chunk) {
    const conversion *c = job;
    const brazen_dtype to_type = c->to->dtype, from_type = c->from->dtype;
    const int64_t first = chunk * CHUNK, count = bz_min(CHUNK, bz_elements(c->to->shape) - first);
    char *to = (char *)c->to->data + first * brazen_dtype_size(to_type);
    const char *from = (const char *)c->from->data + first * brazen_dtype_size(from_type);
    if (c->scale == 1) bz_convert(to_type, to, from_type, from, count);
    for (int64_t i = 0; c->scale != 1 && i < count; i++)
        bz_store_float(to_type, to, i, c->scale * bz_load_float(from_type, from, i));
}

void bz_convert_tensor(const brazen_tensor *to, const brazen_tensor *from, double scale) {
    const int64_t chunks = bz_ceil_div(bz_elements(to->shape), CHUNK);
    bz_parallel_for(bz_threads_if(chunks > 2), chunks, convert_chunk,
                    &(conversion){to, from, scale});
}
