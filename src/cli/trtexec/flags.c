#include "cli/trtexec/flags.h"

#include "cli/trtexec/log.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name, *value; // `value` is what help calls it
    size_t offset;
    const char *help;
} flag;

#define AT(member) offsetof(bz_trtexec_flags, member)
// clang-format off
static const flag flags[] = {
    {"onnx", "FILE", AT(onnx), "the model to build"},
    {"saveEngine", "FILE", AT(save_engine), "write a Brazen engine, which is not a TensorRT plan"},
    {"loadEngine", "FILE", AT(load_engine), "run a Brazen engine"},
    {"fp16", NULL, AT(fp16), "FP16, checked against FP32 and repaired"},
    {"bf16", NULL, AT(bf16), "BF16, likewise"},
    {"tf32", NULL, AT(tf32), "FP32 with TF32 products, likewise"},
    {"int8", NULL, AT(int8), "INT8, calibrated and checked on --samples; a quantised file needs none"},
    {"fp8", NULL, AT(fp8), "FP8, likewise"},
    {"best", NULL, AT(best), "--int8 with --samples, and else --fp16"},
    {"samples", "PATH", AT(samples), "photos, a video or tensors, or a folder of them"},
    {"inputIOFormats", "fp16:chw", AT(input_formats), "the type of all inputs"},
    {"outputIOFormats", "fp16:chw", AT(output_formats), "the type of all outputs; it must be the same"},
    {"layerPrecisions", "NAME:fp32,...", AT(layer_precisions), "nodes to keep in FP32"},
    {"layerOutputTypes", "NAME:fp32,...", AT(layer_output_types), "the same"},
    {"sparsity", "disable|enable", AT(sparsity), "no effect"},
    {"shapes", "NAME:1x3x224x224,...", AT(shapes), "the shapes to run"},
    {"optShapes", "...", AT(opt_shapes), "the shapes to tune for"},
    {"minShapes", "...", AT(min_shapes), "used only without --optShapes: an engine takes any size"},
    {"maxShapes", "...", AT(max_shapes), "likewise"},
    {"timingCacheFile", "FILE", AT(timing_cache), "keep kernel timings in this file"},
    {"skipInference", NULL, AT(skip_inference), "only build"},
    {"buildOnly", NULL, AT(skip_inference), "the same"},
    {"device", "N", AT(device), "which GPU; with none, the CPU runs the model"},
    {"loadInputs", "NAME:FILE,...", AT(load_inputs), "raw bytes or .npy; other inputs are random"},
    {"warmUp", "MS", AT(warm_up), "default 200"},
    {"duration", "SECONDS", AT(duration), "default 3"},
    {"iterations", "N", AT(iterations), "default 10"},
    {"avgRuns", "N", AT(average_runs), "default 10"},
    {"percentile", "P,...", AT(percentiles), "default 90,95,99"},
    {"noDataTransfers", NULL, AT(no_transfers), "leave out the copies to and from the GPU"},
    {"exposeDMA", NULL, AT(expose_dma), "let no run's copies overlap another's kernels"},
    {"dumpOutput", NULL, AT(dump_output), "print the outputs"},
    {"exportOutput", "FILE", AT(export_output), "write them as JSON"},
    {"exportTimes", "FILE", AT(export_times), "write each run's times as JSON"},
    {"dumpProfile", NULL, AT(dump_profile), "print each kernel's time"},
    {"exportProfile", "FILE", AT(export_profile), "write them as JSON"},
    {"dumpLayerInfo", NULL, AT(dump_layers), "print the kernels"},
    {"exportLayerInfo", "FILE", AT(export_layers), "write them as JSON"},
};

// Flags that have no member. Each list of names ends with a space.
static const struct {
    bool is_refused;
    const char *names, *reason;
} others[] = {
    {false, "noTF32 ", "Brazen uses TF32 only with --tf32"},
    {false, "stronglyTyped ", "without --fp16 or --bf16, the model keeps its own precision"},
    {false, "useCudaGraph noCudaGraph ", "a GPU always runs a plan as one CUDA graph"},
    {false, "includeDataTransfers ", "transfers are timed unless --noDataTransfers is given"},
    {false, "workspace memPoolSize ", "Brazen's kernels need no workspace beyond the plan's own memory"},
    {false, "builderOptimizationLevel tilingOptimizationLevel l2LimitForTiling minTiming avgTiming "
            "heuristic maxTactics tacticSources preview noBuilderCache noCompilationCache "
            "errorOnTimingCacheMiss directIO decomposableAttentions ",
     "Brazen times all of its candidate kernels"},
    {false, "streams infStreams maxAuxStreams threads useSpinWait noSpinWait sleepTime "
            "idleTime useManagedMemory allocationStrategy persistentCacheRatio separateProfileRun ",
     "one thread times the runs, whose kernels share one stream"},
    {false, "versionCompatible vc hardwareCompatibilityLevel excludeLeanRuntime useRuntime "
            "leanDLLPath runtimePlatform ",
     "an engine keeps its graph, and makes a plan for any GPU and any later release"},
    {false, "precisionConstraints ", "--layerPrecisions is always obeyed"},
    {false, "verbose profilingVerbosity nvtxMode monitorMemory dumpOptimizationProfile timeDeserialize ",
     "`brazen inspect ENGINE --layers` shows all that the engine holds"},
    {false, "explicitBatch explicitPrecision allowGPUFallback pluginInstanceNorm pi tempdir "
            "tempfileControls asyncFileReader ignoreParsedPluginLibs ",
     "it concerns only TensorRT's own workings"},
    {true, "int4 ", "Brazen has no 4-bit products; use --int8 or --fp8"},
    {true, "calib calibProfile minShapesCalib optShapesCalib maxShapesCalib ",
     "Brazen calibrates and checks on the inputs themselves; give them with --samples=PATH"},
    {false, "tuneBuildRoutes tuneBuildRouteFile setBuildRoute tuningSearch tuningCacheFile tuningResultFile "
            "tuningTimeOut continue ", "Brazen tunes every build, and has no routes to choose among"},
    {true, "helpBuildRoute dryRun saveAllEngines ", "Brazen makes one engine, and has no build routes"},
    {true, "safe consistency cpuOnly remoteAutoTuningConfig dumpKernelText ",
     "Brazen's engines are not safety-certified; `brazen build --target sm_NN --dump FOLDER` builds without a GPU, and writes the kernels"},
    {true, "getPlanVersionOnly ", "use `brazen inspect ENGINE`"},
    {true, "distributiveIndependence ", "equal rows of a batch are not promised equal bits"},
    {true, "plugins staticPlugins dynamicPlugins safetyPlugins setPluginsToSerialize enablePluginOverride ",
     "TensorRT's plugins do not load in Brazen, which has its own: `brazen build --plugin FILE`"},
    {true, "useDLACore buildDLAStandalone layerDeviceTypes adjustForDLA reportCapabilityDLA "
            "uint8AsymmetricQuantizationDLA ", "Brazen runs on a GPU or a CPU, not on the DLA"},
    {true, "uff uffInput uffNHWC deploy model output batch maxBatch ",
     "export the model to ONNX, and give its batch in --shapes"},
    {true, "refit refitFromOnnx dumpRefit timeRefit stripWeights stripAllWeights weightless "
            "allowWeightStreaming weightStreamingBudget ",
     "an engine holds its weights; build it again to change them"},
    {true, "profile useProfile ", "an engine takes any size, so it has no profiles; use --shapes"},
    {true, "loadRefOutputs refPair accuracyAlgorithm accuracyThreshold atol rtol markDebug "
            "saveDebugTensors saveAllDebugTensors markUnfusedTensorsAsDebugTensors ",
     "use `brazen compare MODEL --reference FILE --layers`"},
    {true, "dumpRawBindingsToFile ", "use --exportOutput, or `brazen run MODEL --input FILE.npy`"},
};
// clang-format on

void bz_print_trtexec_help(void) {
    puts("Usage: brazen trtexec --onnx=FILE|--loadEngine=FILE [FLAG]...\n\n"
         "Build and time a model with the flags of TensorRT's trtexec.\n");
    for (const flag *f = flags; f < flags + BZ_COUNT(flags); f++) {
        const int used =
            printf("  --%s%s%s", f->name, f->value ? "=" : "", f->value ? f->value : "");
        printf("%*s%s\n", 36 - used, "", f->help);
    }
    puts("\nOther flags of trtexec are accepted with a note if they cannot matter here, and "
         "refused\n"
         "if they would change the result.");
}

static bool is_named(const char *name, size_t length, const char *known) {
    return strncmp(name, known, length) == 0 && (!known[length] || known[length] == ' ');
}

static brazen_status read_other(const char *word, size_t length, brazen_error *err) {
    for (int i = 0; i < BZ_COUNT(others); i++) {
        for (const char *known = others[i].names; *known; known = strchr(known, ' ') + 1) {
            if (!is_named(word + 2, length, known)) continue;
            if (others[i].is_refused)
                return bz_fail(err, BRAZEN_UNSUPPORTED, "%.*s is not supported: %s",
                               (int)length + 2, word, others[i].reason);
            bz_log('I', "%.*s has no effect: %s", (int)length + 2, word, others[i].reason);
            return BRAZEN_OK;
        }
    }
    return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                   "unknown flag '%s'; `brazen trtexec --help` lists them", word);
}

static brazen_status read_flag(const char *word, bz_trtexec_flags *out, brazen_error *err) {
    if (strncmp(word, "--", 2) != 0)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "unexpected argument '%s': flags are --name=value",
                       word);
    const size_t length = strcspn(word + 2, "=");
    const char *value = word[2 + length] ? word + 3 + length : "";
    for (const flag *f = flags; f < flags + BZ_COUNT(flags); f++) {
        if (!is_named(word + 2, length, f->name)) continue;
        if (f->value && !*value)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "--%s needs a value: --%s=%s", f->name,
                           f->name, f->value);
        if (!f->value && *value)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "--%s takes no value", f->name);
        *(const char **)((char *)out + f->offset) = value;
        return BRAZEN_OK;
    }
    return read_other(word, length, err);
}

brazen_status bz_parse_trtexec_flags(bz_words words, bz_trtexec_flags *out, brazen_error *err) {
    *out = (bz_trtexec_flags){0};
    for (int i = 0; i < words.count; i++) BZ_TRY(read_flag(words.items[i], out, err));
    if (out->sparsity && strcmp(out->sparsity, "force") == 0)
        return bz_fail(err, BRAZEN_UNSUPPORTED,
                       "--sparsity=force is not supported: Brazen does not change weights");
    if (out->sparsity) bz_log('I', "--sparsity has no effect: Brazen's kernels are dense");
    if (out->onnx || out->load_engine) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "give --onnx=FILE or --loadEngine=FILE");
}

brazen_status bz_trtexec_number(const char *name, const char *text, double most, double *out,
                                brazen_error *err) {
    if (!text) return BRAZEN_OK;
    char *end;
    *out = strtod(text, &end);
    if (end != text && !*end && *out >= 0 && *out <= most) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "--%s is '%s', expected a number from 0 to %.0f", name,
                   text, most);
}

brazen_status bz_next_trtexec_pair(const char *flag_name, char **list, const char **name,
                                   const char **value, brazen_error *err) {
    char *item = strsep(list, ","), *quote = *item == '\'' ? strchr(item + 1, '\'') : NULL;
    char *colon = quote ? quote + 1 : strrchr(item, ':');
    if (!colon || *colon != ':')
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "--%s has '%s', expected NAME:VALUE", flag_name,
                       item);
    *(quote ? quote : colon) = 0;
    *name = item + (quote != NULL);
    *value = colon + 1;
    return BRAZEN_OK;
}
