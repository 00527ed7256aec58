/* CUDA and Vulkan take turns on one vertex buffer. A timeline semaphore orders the turns on the
 * GPU, so the host queues all frames without waiting for any. */
#define CUDA_CORE_IMPLEMENTATION
#include "cuda_core.h"
#include "example.h"
#include "headless_vulkan.h"

#include <unistd.h>
#include <vulkan/vulkan.h>

enum { VERTICES = 4096, SIZE = VERTICES * sizeof(float), FRAMES = 30 };

static const char source[] =
    "extern \"C\" __global__ void animate(float *heights, int count, int frame) {\n"
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    if (i < count) heights[i] = i + 0.5f * frame;\n"
    "}\n";

static cucore_buffer *import_buffer(cucore_context *gpu, vk_resource shared) {
    cucore_external_handle handle = {.fd = vk_memory_fd(shared.memory)};
    cucore_external_memory_options options = {.dedicated = true};
    cucore_external_memory *memory;
    cucore_buffer *buffer;
    CUCORE_CHECK(
        cucore_external_memory_from_os_handle(gpu, handle, shared.allocated, &options, &memory));
    close(handle.fd); /* a handle stays the caller's */
    CUCORE_CHECK(cucore_buffer_from_external(memory, 0, SIZE, &buffer));
    cucore_release(memory); /* the buffer holds it */
    return buffer;
}

static cucore_semaphore *import_timeline(cucore_context *gpu, VkSemaphore timeline) {
    cucore_external_handle handle = {.fd = vk_semaphore_fd(timeline)};
    cucore_semaphore_options options = {.timeline = true};
    cucore_semaphore *semaphore;
    CUCORE_CHECK(cucore_semaphore_from_os_handle(gpu, handle, &options, &semaphore));
    close(handle.fd);
    return semaphore;
}

/* Where an engine would draw, this keeps a copy of the frame's vertices for the check. */
static VkCommandBuffer record_frame(VkBuffer vertices, VkBuffer history, int frame) {
    VkBufferCopy all = {.dstOffset = (VkDeviceSize)frame * SIZE, .size = SIZE};
    VkCommandBuffer commands = vk_begin();
    vk_hand_over(commands, vertices, false);
    vkCmdCopyBuffer(commands, vertices, history, 1, &all);
    vk_hand_over(commands, vertices, true);
    vk_end(commands);
    return commands;
}

int main(void) {
    cucore_device_info device;
    cucore_context *gpu;
    cucore_stream *stream;
    cucore_code *code;
    cucore_kernel *animate;
    REQUIRE(cucore_device_get_info(0, &device));
    if (!vk_open(device.uuid)) return EXIT_SKIPPED;
    vk_resource shared = vk_buffer(SIZE, true), history = vk_buffer((size_t)FRAMES * SIZE, false);
    VkSemaphore timeline = vk_semaphore(VK_SEMAPHORE_TYPE_TIMELINE);

    CUCORE_CHECK(cucore_context_create(NULL, &gpu));
    CUCORE_CHECK(cucore_stream_create(gpu, NULL, &stream));
    REQUIRE(cucore_code_compile(gpu, source, NULL, &code));
    CUCORE_CHECK(cucore_kernel_from_code(code, "animate", &animate));
    cucore_buffer *vertices = import_buffer(gpu, shared);
    cucore_semaphore *turn = import_timeline(gpu, timeline);

    for (int frame = 0; frame < FRAMES; frame++) {
        uint64_t vacant = 2 * (uint64_t)frame, filled = vacant + 1, drawn = vacant + 2;
        CUCORE_CHECK(cucore_stream_wait_semaphore(stream, turn, vacant));
        CUCORE_CHECK(cucore_launch(stream, animate, cucore_cover(VERTICES),
                                   CUCORE_ARGS(vertices, (int)VERTICES, frame)));
        CUCORE_CHECK(cucore_stream_signal_semaphore(stream, turn, filled));
        vk_submit((vk_point){timeline, filled}, record_frame(shared.buffer, history.buffer, frame),
                  (vk_point){timeline, drawn});
    }
    VK(vkQueueWaitIdle(vk.queue));

    const float(*seen)[VERTICES] = history.host;
    int wrong = 0;
    for (int frame = 0; frame < FRAMES; frame++)
        for (int i = 0; i < VERTICES; i++) wrong += seen[frame][i] != i + 0.5 * frame;
    expect(wrong == 0, "Vulkan saw each frame's own vertices");

    CUCORE_RELEASE(vertices, turn, animate, code, stream);
    CUCORE_CHECK(cucore_context_sync(gpu)); /* ends the imports before Vulkan's objects go */
    vkDestroySemaphore(vk.device, timeline, NULL);
    vk_destroy(shared);
    vk_destroy(history);
    vk_close();
    cucore_release(gpu);
    expect(cucore_shutdown() == 0, "nothing has leaked");
    return 0;
}
