// From a model to an engine. This needs libbrazen.
#ifndef BRAZEN_BUILDER_H
#define BRAZEN_BUILDER_H

#include <brazen/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

// ---- Reading models ----

typedef struct {
    const char *family;   // where a checkpoint cannot tell, such as "depth-anything-v2"
    int num_tokens;       // MoGe-2; overrides `resolution_level`
    int resolution_level; // MoGe-2; upstream's level plus one, so that 0 is its default
    bool onnx_compatible; // MoGe-2; the maths of upstream's ONNX mode
    brazen_reporter reporter;
    const char *weight_set; // where a checkpoint has several, such as "state_dict_ema"
    void *reserved[7];
} brazen_model_options;

// Reads an ONNX file, a checkpoint, a model folder, a Hugging Face id, graph text or the source
// graph of an engine, told apart by content. `options` may be NULL. The caller owns `*out`.
BRAZEN_API brazen_status brazen_model_open(const char *model, const brazen_model_options *options,
                                           brazen_graph **out, brazen_error *err);

// Gives a graph its recipe and its labels from the configs of transformers or timm in `folder`, as
// an ONNX file there would get them. The image input is `pixel_values`, or the only one. Call it
// once the graph has its outputs, whose names tell the result.
BRAZEN_API brazen_status brazen_graph_read_configs(brazen_graph *graph, const char *folder,
                                                   brazen_error *err);

// ---- Building ----

// One plan's inputs. Those left out take the model's own shape. `dtype` may be 0, and `data` is
// needed only for an input whose value decides shapes.
typedef struct {
    const brazen_tensor *inputs;
    int input_count;
    int width, height, batch; // shorthand for an image model's one input; 0 keeps the default
} brazen_shapes;

// Inputs to check or compare a model on, matched by name or by position. A u8 tensor [H,W,3] for an
// input of another type is a photo, which is resized and scaled as the model expects. For a
// model of clips or of pairs, u8 [T,H,W,3] is a clip of such photos.
typedef struct {
    const char *name; // for reports
    const brazen_tensor *inputs;
    int input_count;
    const char *path; // in place of `inputs`: a file of tensors, as for brazen_compare
} brazen_sample;

// Samples that are read one at a time, for more than memory should hold.
typedef struct {
    int count;
    // Called from the building thread, in any order and more than once for each. What `out` points
    // to need last only until the next call.
    brazen_status (*read)(void *user, int index, brazen_sample *out, brazen_error *err);
    void *user;
    // May be NULL. Tells it that the model takes so many frames at once, spread over `seconds`. It
    // may then give clips in place of single frames, and change `count`.
    brazen_status (*take_clips)(void *user, int frames, double seconds, brazen_error *err);
} brazen_sample_reader;

typedef struct {
    const char *device;         // what to tune on and build for; as in brazen_context_options
    const char *const *targets; // instead: "cpu" or "sm_NN", which need not be present
    int target_count;
    // "fp32", "tf32", "fp16", "bf16", or "model" for that of its weights. The default is fp16 on a
    // GPU, and fp32 on a CPU. "int8" and "fp8" need samples (docs/eight-bits.md); what they leave
    // in floats has the default type, or the one after a plus, as in "fp8+bf16".
    const char *precision;
    const char *io_type;         // "fp16" makes floating-point inputs and outputs FP16
    const brazen_shapes *shapes; // one plan each; default: the model's own
    int shapes_count;
    const char *const *outputs; // keep only these; inner values and `*` are allowed
    int output_count;
    bool strip;     // drop the source graph, so that no further plan can be made
    bool on_demand; // store no plan unless `shapes` asks: contexts make them as inputs arrive
    int threads;
    size_t workspace;         // refuse a plan that needs more working memory; 0 is no limit
    const char *timing_cache; // a file to use in place of the user's cache of kernel timings

    // The check of FP16 and BF16 plans against FP32, and their repair (docs/precision.md).
    bool no_check;
    double tolerance;             // default 1e-2; for BF16, 8e-2
    const brazen_sample *samples; // default: built-in ones
    int sample_count;
    const char *const *keep_fp32; // modules or values to keep in FP32; `*` is allowed
    int keep_fp32_count;

    brazen_reporter reporter;
    // As in brazen_predictor_options. It tells the check how photos will be prepared, and no more.
    const char *recipe;

    // For debugging the compiler (docs/debugging.md).
    const char *skip_passes; // names of passes and rules, with commas between
    const char *dump;        // a folder for the graph after each pass, and the GPU kernels' sources

    const brazen_sample_reader *sample_reader; // in place of `samples`
    void *reserved[4];
} brazen_build_options;

// Writes an engine file. An existing file is replaced whole or not at all.
BRAZEN_API brazen_status brazen_build(const brazen_graph *graph,
                                      const brazen_build_options *options, const char *path,
                                      brazen_error *err);

// Writes an engine that has the plans of `engine` and those that `options` ask for. One that is
// there already is tuned again. Without `shapes`, those of the engine's plans are meant. Precision,
// I/O type and outputs default to the engine's; changing one builds every plan anew. `path` may be
// the engine's own file.
BRAZEN_API brazen_status brazen_engine_extend(const brazen_engine *engine,
                                              const brazen_build_options *options, const char *path,
                                              brazen_error *err);

// Opens `model` if it is an engine with the precision, I/O type and outputs that `options` ask for.
// Otherwise builds it, or finds it already built in the cache. Both options may be NULL.
BRAZEN_API brazen_status brazen_open(const char *model, const brazen_model_options *model_options,
                                     const brazen_build_options *options, brazen_engine **out,
                                     brazen_error *err);

// Where `options->recipe` scales pixels otherwise than the check of `engine` did, gives the engine
// that is checked for it, through the cache. `*out` is NULL where `engine` itself serves. Of the
// other options, `device`, `threads` and `reporter` are read.
BRAZEN_API brazen_status brazen_engine_for_recipe(const brazen_engine *engine,
                                                  const brazen_build_options *options,
                                                  brazen_engine **out, brazen_error *err);

// brazen_context_prepare, with the shorthands and defaults that building has.
BRAZEN_API brazen_status brazen_context_prepare_shapes(brazen_context *context,
                                                       const brazen_shapes *shapes,
                                                       brazen_error *err);

// ---- Comparing (docs/precision.md) ----

typedef struct {
    const brazen_sample *samples; // default: built-in ones, or the inputs that `reference` holds
    int sample_count;
    // At most one of these three. The default is the engine's own graph, unfused and in FP32.
    const brazen_graph *other;     // another model, run the same way
    const char *reference;         // a file of inputs and results, or a model
    const brazen_tensor *expected; // outputs and inner values by name, for the one sample
    int expected_count;
    double tolerance; // default 1e-3 for FP32, 1e-2 for FP16 and 8e-2 for BF16
    bool layers;      // also every value that the plan's kernels store
    const char *page; // where to write the findings as HTML; implies `layers`
    void *reserved[8];
} brazen_compare_options;

// Compares the context's chosen plan, or with stored results the plan for their inputs. `*report`
// is a JSON object whose "passed" is the verdict; the caller frees it with free().
BRAZEN_API brazen_status brazen_compare(brazen_context *context,
                                        const brazen_compare_options *options, char **report,
                                        brazen_error *err);

// ---- Exporting (docs/export.md) ----

typedef struct {
    int opset;            // ONNX: 11 to 23; default 17
    int ios;              // Core ML: 17 (the default) or 18
    const char *quantize; // Core ML: "int8"
    void *reserved[8];
} brazen_export_options;

// Writes the ONNX file or the Core ML package that the ending of `path` asks for. An existing one
// is replaced whole or not at all. `build` gives the shapes, the outputs, the precision (default
// fp32 for ONNX, fp16 for Core ML) and its check. `*report` is a JSON object, which the caller
// frees with free(). Both options and `report` may be NULL.
BRAZEN_API brazen_status brazen_export(const brazen_graph *graph, const brazen_build_options *build,
                                       const brazen_export_options *options, const char *path,
                                       char **report, brazen_error *err);

#ifdef __cplusplus
}
#endif
#endif
