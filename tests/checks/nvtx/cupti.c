/* Prints the ranges, marks and stream names that CUPTI records, with itself as the NVTX tool. */
#include <cupti.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda_core.h"

static void need(CUptiResult result, const char *what) {
    const char *name = "?";
    if (result == CUPTI_SUCCESS) return;
    cuptiGetResultString(result, &name);
    printf("%s gave %s\n", what, name);
    exit(result == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES ? 77 : 1);
}
#define NEED(call) need(call, #call)

static void lend_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = malloc(*size = 1 << 20);
    *most_records = 0;
}

static void print_record(const CUpti_Activity *record) {
    const CUpti_ActivityMarker2 *marker = (const void *)record;
    const CUpti_ActivityName *name = (const void *)record;
    if (record->kind == CUPTI_ACTIVITY_KIND_NAME)
        printf("%s(%s)\n", name->objectKind == CUPTI_ACTIVITY_OBJECT_STREAM ? "stream" : "other",
               name->name);
    else if (record->kind == CUPTI_ACTIVITY_KIND_MARKER &&
             marker->flags & CUPTI_ACTIVITY_FLAG_MARKER_END)
        puts("end");
    else if (record->kind == CUPTI_ACTIVITY_KIND_MARKER)
        printf("%s(%s)\n", marker->flags & CUPTI_ACTIVITY_FLAG_MARKER_START ? "range" : "mark",
               marker->name);
}

static void read_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                        size_t used) {
    CUpti_Activity *record = NULL;
    (void)context, (void)stream, (void)size;
    while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) print_record(record);
    free(buffer);
}

int main(void) {
    cucore_context *context;
    cucore_stream *stream;
    NEED(cuptiActivityRegisterCallbacks(lend_buffer, read_buffer));
    NEED(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MARKER));
    NEED(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_NAME));
    CUCORE_CHECK(cucore_context_create(&(cucore_context_options){.label = "engine"}, &context));
    cucore_range_push("frame");
    CUCORE_CHECK(
        cucore_stream_create(context, &(cucore_stream_options){.label = "upload"}, &stream));
    CUCORE_CHECK(cucore_set_label(stream, "physics"));
    cucore_mark("ready");
    CUCORE_CHECK(cucore_stream_sync(stream));
    cucore_range_pop();
    NEED(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    cucore_release(stream);
    cucore_release(context);
    return 0;
}
