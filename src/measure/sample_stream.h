// Any number of the user's samples, as batches for a plan, with only one of them in memory at once.
#pragma once

#include "measure/samples.h"

// One photo, or one slice of a sample whose tensors hold several.
typedef struct {
    int sample, part;
} bz_item_place;

typedef struct {
    const brazen_sample_reader *reader;
    bz_sample_sources sources; // but for its samples
    bz_plan ports;             // only its inputs, which are those of one item
    int batch;                 // items in one run of the plan
    brazen_tensor *inputs;     // the plan's, which bz_put_item fills

    bool has_seen_photos;
    const char *drawn_input; // that some sample lacked, or NULL

    bz_arena arena, sample_arena;
    brazen_sample sample; // the one in memory
    int loaded;           // its number, counted from 1
} bz_sample_stream;

// Whether axis 0 of every input counts the same pictures or clips; then how many, and else 1.
int bz_count_items(const brazen_tensor *inputs, int count);

// Close it whatever happens.
brazen_status bz_open_stream(const brazen_sample_reader *reader, const bz_sample_sources *sources,
                             const brazen_tensor *inputs, int input_count, bz_sample_stream *out,
                             brazen_error *err);
void bz_close_stream(bz_sample_stream *stream);

brazen_status bz_count_parts(bz_sample_stream *stream, int sample, int *count, brazen_error *err);
// Prepares an item and puts it in `slot` of the batch. Slot 0 fills the later ones too.
brazen_status bz_put_item(bz_sample_stream *stream, bz_item_place place, int slot,
                          brazen_error *err);
