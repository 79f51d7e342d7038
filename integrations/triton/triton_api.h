// The part of Triton's back-end interface, version 1, that this back end uses. The server defines
// these functions, and no package of it carries their headers.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct triton_error triton_error; // NULL is success
typedef struct triton_message triton_message;
typedef struct triton_backend triton_backend;
typedef struct triton_model triton_model;
typedef struct triton_instance triton_instance;
typedef struct triton_request triton_request;
typedef struct triton_response triton_response;
typedef struct triton_input triton_input;
typedef struct triton_output triton_output;

enum { TRITON_API_MAJOR = 1, TRITON_CONFIG_VERSION = 1 };
enum { TRITON_INTERNAL_ERROR = 1, TRITON_INVALID_ARGUMENT = 3 };
enum { TRITON_HOST_MEMORY = 0, TRITON_GPU_MEMORY = 2 };
enum { TRITON_GPU_INSTANCE = 2 };
enum { TRITON_WARNING = 1 };
enum { TRITON_RELEASE_ALL = 1, TRITON_FINAL_RESPONSE = 1 };

triton_error *TRITONSERVER_ErrorNew(int code, const char *message);
const char *TRITONSERVER_ErrorMessage(triton_error *error);
void TRITONSERVER_ErrorDelete(triton_error *error);
triton_error *TRITONSERVER_LogMessage(int level, const char *file, int line, const char *text);
int TRITONSERVER_StringToDataType(const char *name);
triton_error *TRITONSERVER_MessageNewFromSerializedJson(triton_message **out, const char *json,
                                                        size_t size);
triton_error *TRITONSERVER_MessageSerializeToJson(triton_message *message, const char **json,
                                                  size_t *size);
triton_error *TRITONSERVER_MessageDelete(triton_message *message);
triton_error *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor);

triton_error *TRITONBACKEND_ModelRepository(triton_model *model, int *kind, const char **folder);
triton_error *TRITONBACKEND_ModelVersion(triton_model *model, uint64_t *version);
triton_error *TRITONBACKEND_ModelConfig(triton_model *model, uint32_t version,
                                        triton_message **out);
triton_error *TRITONBACKEND_ModelAutoCompleteConfig(triton_model *model, bool *is_wanted);
triton_error *TRITONBACKEND_ModelSetConfig(triton_model *model, uint32_t version,
                                           triton_message *config);
triton_error *TRITONBACKEND_ModelState(triton_model *model, void **state);
triton_error *TRITONBACKEND_ModelSetState(triton_model *model, void *state);

triton_error *TRITONBACKEND_ModelInstanceModel(triton_instance *instance, triton_model **model);
triton_error *TRITONBACKEND_ModelInstanceKind(triton_instance *instance, int *kind);
triton_error *TRITONBACKEND_ModelInstanceDeviceId(triton_instance *instance, int32_t *ordinal);
triton_error *TRITONBACKEND_ModelInstanceState(triton_instance *instance, void **state);
triton_error *TRITONBACKEND_ModelInstanceSetState(triton_instance *instance, void *state);
// The times are nanoseconds on the monotonic clock.
triton_error *TRITONBACKEND_ModelInstanceReportStatistics(triton_instance *instance,
                                                          triton_request *request, bool succeeded,
                                                          uint64_t start, uint64_t compute_start,
                                                          uint64_t compute_end, uint64_t end);
triton_error *TRITONBACKEND_ModelInstanceReportBatchStatistics(triton_instance *instance,
                                                               uint64_t batch, uint64_t start,
                                                               uint64_t compute_start,
                                                               uint64_t compute_end, uint64_t end);

triton_error *TRITONBACKEND_RequestInput(triton_request *request, const char *name,
                                         triton_input **out);
triton_error *TRITONBACKEND_RequestOutputCount(triton_request *request, uint32_t *count);
triton_error *TRITONBACKEND_RequestOutputName(triton_request *request, uint32_t index,
                                              const char **name);
// Where the server would put an output. The last two go in as a wish; `bytes` may be NULL.
triton_error *TRITONBACKEND_RequestOutputBufferProperties(triton_request *request, const char *name,
                                                          size_t *bytes, int *memory,
                                                          int64_t *ordinal);
triton_error *TRITONBACKEND_RequestRelease(triton_request *request, uint32_t flags);
triton_error *TRITONBACKEND_InputProperties(triton_input *input, const char **name, int *type,
                                            const int64_t **dims, uint32_t *rank, uint64_t *bytes,
                                            uint32_t *buffer_count);
triton_error *TRITONBACKEND_InputBuffer(triton_input *input, uint32_t index, const void **data,
                                        uint64_t *bytes, int *memory, int64_t *ordinal);

triton_error *TRITONBACKEND_ResponseNew(triton_response **out, triton_request *request);
triton_error *TRITONBACKEND_ResponseOutput(triton_response *response, triton_output **out,
                                           const char *name, int type, const int64_t *dims,
                                           uint32_t rank);
triton_error *TRITONBACKEND_OutputBuffer(triton_output *output, void **data, uint64_t bytes,
                                         int *memory, int64_t *ordinal);
// Takes over the response, but not the error.
triton_error *TRITONBACKEND_ResponseSend(triton_response *response, uint32_t flags,
                                         triton_error *error);

// What the server looks for in a back end.
#pragma GCC visibility push(default)
triton_error *TRITONBACKEND_Initialize(triton_backend *backend);
triton_error *TRITONBACKEND_ModelInitialize(triton_model *model);
triton_error *TRITONBACKEND_ModelFinalize(triton_model *model);
triton_error *TRITONBACKEND_ModelInstanceInitialize(triton_instance *instance);
triton_error *TRITONBACKEND_ModelInstanceFinalize(triton_instance *instance);
triton_error *TRITONBACKEND_ModelInstanceExecute(triton_instance *instance,
                                                 triton_request **requests, uint32_t count);
#pragma GCC visibility pop
