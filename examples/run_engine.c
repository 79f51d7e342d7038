// Runs an engine with libbrazen-runtime alone: run_engine ENGINE < INPUTS > OUTPUTS
// Both streams are the tensors' raw bytes, one after another, at the shapes of the first plan.
#include <brazen/runtime.h>
#include <stdio.h>
#include <stdlib.h>

static bool fail(brazen_error *err, const char *problem, const char *name) {
    snprintf(err->message, sizeof err->message, "%s '%s'", problem, name);
    return false;
}

// `tensors` has room for the inputs and then the outputs.
static bool run(brazen_context *context, brazen_tensor *tensors, int inputs, int outputs,
                brazen_error *err) {
    for (int i = 0; i < inputs + outputs; i++) {
        brazen_tensor *tensor = &tensors[i];
        *tensor = i < inputs ? *brazen_context_input(context, i)
                             : *brazen_context_output(context, i - inputs);
        const size_t bytes = brazen_tensor_bytes(tensor);
        tensor->data = malloc(bytes + 1);
        if (!tensor->data) return fail(err, "no memory for", tensor->name);
        if (i < inputs && fread(tensor->data, 1, bytes, stdin) != bytes)
            return fail(err, "too few bytes for", tensor->name);
    }
    if (brazen_context_run(context, tensors, inputs, tensors + inputs, outputs, NULL, err))
        return false;
    for (const brazen_tensor *tensor = tensors + inputs; outputs--; tensor++) {
        const size_t bytes = brazen_tensor_bytes(tensor);
        if (fwrite(tensor->data, 1, bytes, stdout) != bytes || fflush(stdout) != 0)
            return fail(err, "cannot write", tensor->name);
    }
    return true;
}

int main(int count, char **arguments) {
    if (count != 2) {
        fputs("usage: run_engine ENGINE < INPUTS > OUTPUTS\n", stderr);
        return 2;
    }
    brazen_error err = {"out of memory"};
    brazen_engine *engine = NULL;
    brazen_context *context = NULL;
    bool done = brazen_engine_open(arguments[1], &engine, &err) == BRAZEN_OK &&
                brazen_context_create(engine, NULL, &context, &err) == BRAZEN_OK &&
                brazen_context_prepare(context, NULL, 0, &err) == BRAZEN_OK;
    if (done) {
        const int inputs = brazen_context_input_count(context);
        const int outputs = brazen_context_output_count(context);
        brazen_tensor *tensors = calloc((size_t)inputs + outputs, sizeof *tensors);
        done = tensors && run(context, tensors, inputs, outputs, &err);
        for (int i = 0; tensors && i < inputs + outputs; i++) free(tensors[i].data);
        free(tensors);
    }
    if (!done) fprintf(stderr, "%s\n", err.message);
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    return !done;
}
