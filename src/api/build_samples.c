#include "api/build_samples.h"

#include "base/number.h"
#include "measure/samples.h"

enum { MOST_FROM_A_READER = 16, MOST_BESIDE_CALIBRATION = 2 };

static brazen_status read_from_list(void *list, int index, brazen_sample *out, brazen_error *err) {
    (void)err;
    *out = ((const brazen_sample *)list)[index];
    return BRAZEN_OK;
}

static bool copy_text(bz_arena *arena, const char **text) {
    return !*text || (*text = bz_strdup(arena, *text));
}

// What is no sound tensor is left for the check to report.
static bool copy_sample(bz_arena *arena, brazen_sample *sample) {
    if (!copy_text(arena, &sample->name) || !copy_text(arena, &sample->path)) return false;
    if (!sample->inputs || sample->input_count < 1) return true;
    brazen_tensor *inputs =
        bz_copy(arena, sample->inputs, (size_t)sample->input_count * sizeof *inputs);
    sample->inputs = inputs;
    for (int i = 0; inputs && i < sample->input_count; i++) {
        brazen_tensor *input = &inputs[i];
        if (!copy_text(arena, &input->name)) return false;
        if (input->data && bz_is_host_tensor(input) &&
            !(input->data = bz_copy(arena, input->data, brazen_tensor_bytes(input))))
            return false;
    }
    return inputs;
}

static brazen_status list_some(brazen_build_options *options, int most, bz_arena *arena,
                               brazen_error *err) {
    const brazen_sample_reader *reader = options->sample_reader;
    const int count = (int)bz_min(reader->count, most);
    brazen_sample *list = BZ_NEW(arena, brazen_sample, count);
    if (!list) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        BZ_TRY(
            reader->read(reader->user, (int)((int64_t)i * reader->count / count), &list[i], err));
        if (!copy_sample(arena, &list[i])) return bz_out_of_memory(err);
    }
    options->samples = list;
    options->sample_count = count;
    return BRAZEN_OK;
}

brazen_status bz_settle_samples(brazen_build_options *options, bool calibrates, bz_arena *arena,
                                brazen_error *err) {
    const brazen_sample_reader *given = options->sample_reader;
    if (options->sample_count < 0 || (options->sample_count && !options->samples) ||
        (given && (given->count < 0 || !given->read)))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "a list is NULL or its count negative");
    if (given && options->sample_count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "give samples or a reader of them, not both");
    if (!given && !calibrates) return BRAZEN_OK;
    const brazen_sample_reader of_list = {options->sample_count, read_from_list,
                                          (void *)options->samples};
    if (!given && !(options->sample_reader = bz_copy(arena, &of_list, sizeof of_list)))
        return bz_out_of_memory(err);
    return list_some(options, calibrates ? MOST_BESIDE_CALIBRATION : MOST_FROM_A_READER, arena,
                     err);
}
