/* What only NVIDIA's own Vulkan can show: image layouts, binary semaphores, and descriptors. */
#define _DEFAULT_SOURCE
#include "check.h"
#include "examples/headless_vulkan.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WIDTH = 256, HEIGHT = 128, LEVELS = 4, TEXELS = WIDTH * HEIGHT, SIZE = TEXELS * 4 };

static _Thread_local int closed_twice;

/* Stands in for the C library's, in the driver too. */
int close(int fd) {
    int result = (int)syscall(SYS_close, fd);
    closed_twice += result != 0 && errno == EBADF && fd >= 0;
    return result;
}

static int count_descriptors(void) {
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static cucore_status import_memory(int fd, size_t size, cucore_external_memory **memory) {
    cucore_external_memory_options options = {.dedicated = true};
    return cucore_external_memory_from_os_handle(gpu, (cucore_external_handle){.fd = fd}, size,
                                                 &options, memory);
}

static cucore_status import_semaphore(int fd, bool timeline, cucore_semaphore **semaphore) {
    cucore_semaphore_options options = {.timeline = timeline};
    return cucore_semaphore_from_os_handle(gpu, (cucore_external_handle){.fd = fd}, &options,
                                           semaphore);
}

static vk_resource shared_image(void) {
    VkExternalMemoryImageCreateInfo external = {VK_TYPE(EXTERNAL_MEMORY_IMAGE_CREATE_INFO),
                                                .handleTypes = VK_MEMORY_FD};
    VkImageCreateInfo info = {VK_TYPE(IMAGE_CREATE_INFO),
                              .pNext = &external,
                              .imageType = VK_IMAGE_TYPE_2D,
                              .format = VK_FORMAT_R8G8B8A8_UNORM,
                              .extent = {WIDTH, HEIGHT, 1},
                              .mipLevels = LEVELS,
                              .arrayLayers = 1,
                              .samples = VK_SAMPLE_COUNT_1_BIT,
                              .usage = VK_IMAGE_USAGE_TRANSFER_SRC_BIT |
                                       VK_IMAGE_USAGE_TRANSFER_DST_BIT |
                                       VK_IMAGE_USAGE_SAMPLED_BIT};
    VkMemoryRequirements needs;
    vk_resource made = {0};
    VK(vkCreateImage(vk.device, &info, NULL, &made.image));
    vkGetImageMemoryRequirements(vk.device, made.image, &needs);
    vk_allocate(&made, needs, true);
    VK(vkBindImageMemory(vk.device, made.image, made.memory, 0));
    return made;
}

/* A new image goes to CUDA; or a written one comes back. */
static VkCommandBuffer begin_with_image(VkImage image, bool to_cuda) {
    VkImageMemoryBarrier barrier = {
        VK_TYPE(IMAGE_MEMORY_BARRIER),
        .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT,
        .oldLayout = to_cuda ? VK_IMAGE_LAYOUT_UNDEFINED : VK_IMAGE_LAYOUT_GENERAL,
        .newLayout = VK_IMAGE_LAYOUT_GENERAL,
        .srcQueueFamilyIndex = to_cuda ? 0 : VK_QUEUE_FAMILY_EXTERNAL,
        .dstQueueFamilyIndex = to_cuda ? VK_QUEUE_FAMILY_EXTERNAL : 0,
        .image = image,
        .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, LEVELS, 0, 1}};
    VkCommandBuffer commands = vk_begin();
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                         VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, NULL, 0, NULL, 1, &barrier);
    return commands;
}

static VkCommandBuffer record_reading(VkImage image, VkBuffer target) {
    VkCommandBuffer commands = begin_with_image(image, false);
    for (unsigned level = 0; level < LEVELS; level++) {
        VkBufferImageCopy copy = {.bufferOffset = (VkDeviceSize)level * SIZE,
                                  .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, level, 0, 1},
                                  .imageExtent = {WIDTH >> level, HEIGHT >> level, 1}};
        vkCmdCopyImageToBuffer(commands, image, VK_IMAGE_LAYOUT_GENERAL, target, 1, &copy);
    }
    vk_end(commands);
    return commands;
}

static cucore_array *import_image(vk_resource image) {
    cucore_array_shape shape = {.dtype = cucore_dtype_of(CUCORE_DTYPE_UINT, 8, 4),
                                .width = WIDTH,
                                .height = HEIGHT,
                                .levels = LEVELS};
    cucore_external_memory *memory;
    cucore_array *array;
    int fd = vk_memory_fd(image.memory);
    CUCORE_CHECK(import_memory(fd, image.allocated, &memory));
    HOLDS(close(fd) == 0);
    CUCORE_CHECK(cucore_array_from_external(memory, 0, &shape, &array));
    HOLDS(cucore_array_shape_of(array).levels == LEVELS);
    cucore_release(memory);
    return array;
}

static void mipmapped_image_and_binary_semaphores(void) {
    static uint32_t texels[LEVELS][TEXELS];
    vk_resource image = shared_image(), seen = vk_buffer(sizeof texels, false);
    cucore_array *array = import_image(image);
    vk_point points[2] = {{0}}, none = {0};
    cucore_semaphore *semaphores[2];
    for (int i = 0; i < 2; i++) {
        int fd = vk_semaphore_fd(points[i].semaphore = vk_semaphore(VK_SEMAPHORE_TYPE_BINARY));
        CUCORE_CHECK(import_semaphore(fd, false, &semaphores[i]));
        HOLDS(close(fd) == 0);
    }
    VkCommandBuffer prepare = begin_with_image(image.image, true);
    vk_end(prepare);
    vk_submit(none, prepare, points[0]);
    CUCORE_CHECK(cucore_stream_wait_semaphore(stream, semaphores[0], 0));
    for (unsigned level = 0; level < LEVELS; level++) {
        cucore_region region = {.level = level};
        for (unsigned i = 0; i < TEXELS; i++) texels[level][i] = (level + 1) << 24 | i;
        CUCORE_CHECK(cucore_copy_to_array(stream, array, &region,
                                          cucore_span_raw(texels[level], SIZE >> 2 * level)));
    }
    CUCORE_CHECK(cucore_stream_signal_semaphore(stream, semaphores[1], 0));
    vk_submit(points[1], record_reading(image.image, seen.buffer), none);
    VK(vkQueueWaitIdle(vk.queue));
    for (size_t level = 0; level < LEVELS; level++)
        HOLDS(memcmp((char *)seen.host + level * SIZE, texels[level], SIZE >> 2 * level) == 0);

    cucore_release(array);
    for (int i = 0; i < 2; i++) cucore_release(semaphores[i]);
    CUCORE_CHECK(cucore_context_sync(gpu));
    for (int i = 0; i < 2; i++) vkDestroySemaphore(vk.device, points[i].semaphore, NULL);
    vk_destroy(image);
    vk_destroy(seen);
}

/* The driver checks little: it may take a descriptor of the wrong kind, or the wrong size. */
#define CLEANLY(...)                                       \
    do {                                                   \
        int before = count_descriptors();                  \
        closed_twice = 0, memory = NULL, semaphore = NULL; \
        __VA_ARGS__;                                       \
        cucore_release(memory);                            \
        cucore_release(semaphore);                         \
        CUCORE_CHECK(cucore_context_sync(gpu));            \
        HOLDS(closed_twice == 0);                          \
        HOLDS(count_descriptors() == before);              \
    } while (0)

static void descriptors(void) {
    vk_resource buffer = vk_buffer(SIZE, true);
    VkSemaphore timeline = vk_semaphore(VK_SEMAPHORE_TYPE_TIMELINE);
    int of_memory = vk_memory_fd(buffer.memory), of_timeline = vk_semaphore_fd(timeline);
    int of_nothing = open("/dev/null", O_RDWR), at_rest = 0;
    cucore_external_memory *memory;
    cucore_semaphore *semaphore;
    /* One descriptor serves again and again. The driver may open its own in the first round. */
    for (int round = 0; round < 3; round++) {
        closed_twice = 0;
        CUCORE_CHECK(import_memory(of_memory, buffer.allocated, &memory));
        CUCORE_CHECK(import_semaphore(of_timeline, true, &semaphore));
        cucore_release(memory);
        cucore_release(semaphore);
        CUCORE_CHECK(cucore_context_sync(gpu));
        if (round == 0) at_rest = count_descriptors();
        HOLDS(count_descriptors() == at_rest && closed_twice == 0);
    }
    CLEANLY(REFUSED(import_memory(of_nothing, buffer.allocated, &memory), INVALID_ARGUMENT,
                    "refuses the handle"));
    CLEANLY((void)import_memory(of_memory, buffer.allocated << 10, &memory));
    CLEANLY((void)import_memory(of_timeline, buffer.allocated, &memory));
    CLEANLY(REFUSED(import_semaphore(of_nothing, false, &semaphore), INVALID_ARGUMENT,
                    "refuses the handle"));
    CLEANLY(REFUSED(import_semaphore(of_nothing, true, &semaphore), INVALID_ARGUMENT,
                    "refuses the handle"));
    CLEANLY((void)import_semaphore(of_timeline, false, &semaphore));
    CLEANLY((void)import_semaphore(of_memory, true, &semaphore));
    HOLDS(close(of_memory) == 0 && close(of_timeline) == 0 && close(of_nothing) == 0);
    vkDestroySemaphore(vk.device, timeline, NULL);
    vk_destroy(buffer);
}

int main(void) {
    start(vk_open);
    RUN(mipmapped_image_and_binary_semaphores);
    RUN(descriptors);
    return finish(vk_close);
}
