// --shapes, --size and --batch.
#include "cli/cli.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef BZ_LIST(brazen_tensor) tensor_list;
typedef BZ_LIST(brazen_shapes) shapes_list;

static bool parse_sizes(const char *text, brazen_shape *shape) {
    *shape = (brazen_shape){0};
    if (strcmp(text, "scalar") == 0) return true;
    while (shape->rank < BRAZEN_MAX_RANK && isdigit((unsigned char)*text)) {
        char *end;
        const int64_t size = shape->dims[shape->rank++] = strtoll(text, &end, 10);
        if (size > INT_MAX) return false;
        if (!*end) return true;
        if (tolower((unsigned char)*end) != 'x') return false;
        text = end + 1;
    }
    return false;
}

// A name may hold colons, and may be in single quotes or be "*", as trtexec has it.
static brazen_status parse_inputs(bz_cli *cli, const char *word, tensor_list *inputs,
                                  brazen_error *err) {
    char *rest = bz_strdup(&cli->arena, word);
    if (!rest) return bz_out_of_memory(err);
    for (char *item; (item = strsep(&rest, ","));) {
        brazen_tensor *input = BZ_PUSH(&cli->arena, inputs);
        if (!input) return bz_out_of_memory(err);
        item += strspn(item, " ");
        char *colon = strrchr(item, ':');
        if (!parse_sizes(colon ? colon + 1 : item, &input->shape))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "--shapes has '%s', expected a name and sizes such as input:1x3x224x224",
                           item);
        if (!colon) continue;
        const bool is_quoted = colon - item > 1 && *item == '\'' && colon[-1] == '\'';
        *(colon - is_quoted) = 0;
        if (strcmp(item + is_quoted, "*") != 0) input->name = item + is_quoted;
    }
    return BRAZEN_OK;
}

// A tensor takes the place of the shape of that name.
static brazen_status add_tensors(bz_cli *cli, const brazen_tensor *tensors, int count,
                                 tensor_list *inputs, brazen_error *err) {
    const int shape_count = inputs->count;
    for (int i = 0; i < count; i++) {
        brazen_tensor *slot = NULL;
        for (int k = 0; k < shape_count; k++) {
            const char *name = inputs->items[k].name;
            if (name && tensors[i].name ? strcmp(name, tensors[i].name) == 0 : k == i)
                slot = &inputs->items[k];
        }
        if (!slot) slot = BZ_PUSH(&cli->arena, inputs);
        if (!slot) return bz_out_of_memory(err);
        *slot = tensors[i];
    }
    return BRAZEN_OK;
}

static brazen_status add_at_each_batch(bz_cli *cli, brazen_shapes shapes, shapes_list *all,
                                       brazen_error *err) {
    for (int i = 0; i < (cli->batches.count ? cli->batches.count : 1); i++) {
        brazen_shape batch = {0};
        if (cli->batches.count &&
            (!parse_sizes(cli->batches.items[i], &batch) || batch.rank != 1 || !batch.dims[0]))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "--batch is '%s', expected a positive whole number",
                           cli->batches.items[i]);
        brazen_shapes *slot = BZ_PUSH(&cli->arena, all);
        if (!slot) return bz_out_of_memory(err);
        *slot = shapes;
        slot->batch = (int)batch.dims[0];
    }
    return BRAZEN_OK;
}

brazen_status bz_choose_shapes(bz_cli *cli, const brazen_tensor *inputs, int count,
                               brazen_error *err) {
    shapes_list all = {0};
    for (int i = 0; i < cli->shapes.count; i++) {
        tensor_list list = {0};
        BZ_TRY(parse_inputs(cli, cli->shapes.items[i], &list, err));
        BZ_TRY(add_tensors(cli, inputs, count, &list, err));
        BZ_TRY(add_at_each_batch(cli, (brazen_shapes){list.items, list.count}, &all, err));
    }
    for (int i = 0; i < cli->sizes.count; i++) {
        brazen_shape size;
        if (!parse_sizes(cli->sizes.items[i], &size) || size.rank < 1 || size.rank > 2 ||
            !size.dims[0] || !size.dims[size.rank - 1])
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "--size is '%s', expected a width and a height such as 640x480",
                           cli->sizes.items[i]);
        const brazen_shapes shapes = {inputs, count, (int)size.dims[0],
                                      (int)size.dims[size.rank - 1]};
        BZ_TRY(add_at_each_batch(cli, shapes, &all, err));
    }
    if (!all.count && (count || cli->batches.count))
        BZ_TRY(add_at_each_batch(cli, (brazen_shapes){inputs, count}, &all, err));
    cli->build.shapes = all.items;
    cli->build.shapes_count = all.count;
    return BRAZEN_OK;
}

brazen_status bz_use_shapes_of(bz_cli *cli, const brazen_tensor *inputs, int count,
                               brazen_error *err) {
    cli->build.shapes =
        bz_copy(&cli->arena, &(brazen_shapes){inputs, count}, sizeof(brazen_shapes));
    cli->build.shapes_count = 1;
    return cli->build.shapes ? BRAZEN_OK : bz_out_of_memory(err);
}
