/* A steady Vulkan frame: wait, the work, signal. The host's time in CUDA's part is what counts. */
#include "bench.h"

#if __has_include(<vulkan/vulkan.h>)
#include "examples/headless_vulkan.h"
#include "frame.h"

#include <unistd.h>

typedef struct vulkan_frames {
    frame_work work;
    cucore_buffer *shared;
    cucore_semaphore *semaphore;
    VkSemaphore timeline;
    uint64_t value;
    drv_address address;
    void *handle;
} vulkan_frames;

/* The driver's parameters of a wait and of a signal both start with the value, and
 * are this long. */
typedef struct parameters {
    uint64_t value, rest[17];
} parameters;

typedef int (*semaphore_call)(void *const *, const parameters *, unsigned, drv_stream);
static semaphore_call wait_for, signal_to;

static void our_frame(const vulkan_frames *self) {
    CUCORE_CHECK(cucore_stream_wait_semaphore(self->work.stream, self->semaphore, self->value));
    our_work(&self->work, self->shared);
    CUCORE_CHECK(
        cucore_stream_signal_semaphore(self->work.stream, self->semaphore, self->value + 1));
}

static void driver_frame(const vulkan_frames *self) {
    parameters awaited = {.value = self->value}, signalled = {.value = self->value + 1};
    check_driver(wait_for(&self->handle, &awaited, 1, self->work.handle), "waiting");
    driver_work(&self->work, self->address);
    check_driver(signal_to(&self->handle, &signalled, 1, self->work.handle), "signalling");
}

static double run_frames(vulkan_frames *self, void (*frame)(const vulkan_frames *)) {
    double total = 0;
    for (int i = 0; i < FRAMES; i++, self->value += 2) {
        double start = now();
        frame(self);
        total += now() - start;
        vk_submit((vk_point){self->timeline, self->value + 1}, NULL,
                  (vk_point){self->timeline, self->value + 2});
    }
    VK(vkQueueWaitIdle(vk.queue));
    DRIVER(cuCtxSynchronize());
    return total / FRAMES;
}

static double our_frames(void *self) {
    return run_frames(self, our_frame);
}

static double driver_frames(void *self) {
    return run_frames(self, driver_frame);
}

static void import_both(vulkan_frames *self, vk_resource buffer) {
    cucore_external_handle of_memory = {.fd = vk_memory_fd(buffer.memory)};
    cucore_external_handle of_timeline = {.fd = vk_semaphore_fd(self->timeline)};
    cucore_external_memory_options dedicated = {.dedicated = true};
    cucore_semaphore_options timeline = {.timeline = true};
    cucore_external_memory *memory;
    CUCORE_CHECK(cucore_external_memory_from_os_handle(context, of_memory, buffer.allocated,
                                                       &dedicated, &memory));
    CUCORE_CHECK(cucore_buffer_from_external(memory, 0, SHARED_SIZE, &self->shared));
    CUCORE_CHECK(
        cucore_semaphore_from_os_handle(context, of_timeline, &timeline, &self->semaphore));
    cucore_release(memory);
    close(of_memory.fd);
    close(of_timeline.fd);
    self->address = (uintptr_t)cucore_buffer_handle(self->shared);
    self->handle = cucore_semaphore_handle(self->semaphore);
}

void bench_vulkan(void) {
    cucore_device_info device;
    CUCORE_CHECK(cucore_device_get_info(0, &device));
    if (!vk_open(device.uuid)) return;
    find_in_driver(&wait_for, "cuWaitExternalSemaphoresAsync");
    find_in_driver(&signal_to, "cuSignalExternalSemaphoresAsync");
    vk_resource buffer = vk_buffer(SHARED_SIZE, true);
    vulkan_frames self = {.work = begin_frames(),
                          .timeline = vk_semaphore(VK_SEMAPHORE_TYPE_TIMELINE)};
    import_both(&self, buffer);
    report_cost("Vulkan frame, a buffer and a timeline",
                run_pairs(our_frames, driver_frames, &self, 101), 1.05);
    cucore_release(self.shared);
    cucore_release(self.semaphore);
    end_frames(&self.work);
    vkDestroySemaphore(vk.device, self.timeline, NULL);
    vk_destroy(buffer);
    vk_close();
}
#else
#include <stdio.h>

void bench_vulkan(void) {
    puts("The Vulkan frame is left out: it needs vulkan/vulkan.h");
}
#endif
