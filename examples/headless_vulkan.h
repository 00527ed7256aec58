/* A Vulkan 1.2 device with one queue and no window: what an engine has already. */
#ifndef HEADLESS_VULKAN_H
#define HEADLESS_VULKAN_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define VK(call) vk_check(call, #call)
#define VK_TYPE(name) .sType = VK_STRUCTURE_TYPE_##name
#define VK_MEMORY_FD VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT
#define VK_SEMAPHORE_FD VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT

/* The queue is of family 0, which can do everything on NVIDIA's GPUs. */
static struct {
    VkInstance instance;
    VkPhysicalDevice gpu;
    VkDevice device;
    VkQueue queue;
    VkCommandPool pool;
} vk;

/* A buffer or an image, with an allocation of its own. */
typedef struct vk_resource {
    VkBuffer buffer;
    VkImage image;
    VkDeviceMemory memory;
    size_t allocated;
    void *host; /* of a buffer that is not shared */
} vk_resource;

/* A semaphore and, for a timeline, its value. */
typedef struct vk_point {
    VkSemaphore semaphore;
    uint64_t value;
} vk_point;

static inline void vk_check(VkResult result, const char *call) {
    if (result == VK_SUCCESS) return;
    fprintf(stderr, "%s gave %d\n", call, result);
    exit(EXIT_FAILURE);
}

static inline void vk_create_device(void) {
    const char *extensions[] = {"VK_KHR_external_memory_fd", "VK_KHR_external_semaphore_fd"};
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {VK_TYPE(DEVICE_QUEUE_CREATE_INFO), .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkPhysicalDeviceVulkan12Features features = {VK_TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES),
                                                 .timelineSemaphore = VK_TRUE};
    VkDeviceCreateInfo device = {
        VK_TYPE(DEVICE_CREATE_INFO), .pNext = &features,
        .queueCreateInfoCount = 1,   .pQueueCreateInfos = &queue,
        .enabledExtensionCount = 2,  .ppEnabledExtensionNames = extensions};
    VkCommandPoolCreateInfo pool = {VK_TYPE(COMMAND_POOL_CREATE_INFO)};
    VK(vkCreateDevice(vk.gpu, &device, NULL, &vk.device));
    vkGetDeviceQueue(vk.device, 0, 0, &vk.queue);
    VK(vkCreateCommandPool(vk.device, &pool, NULL, &vk.pool));
}

/* Opens the GPU with that UUID, or says why it cannot. */
static inline bool vk_open(const void *uuid) {
    VkApplicationInfo application = {VK_TYPE(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo instance = {VK_TYPE(INSTANCE_CREATE_INFO),
                                     .pApplicationInfo = &application};
    VkPhysicalDevice gpus[32];
    uint32_t count = 32;
    if (vkCreateInstance(&instance, NULL, &vk.instance) != VK_SUCCESS) vk.instance = NULL;
    if (!vk.instance || vkEnumeratePhysicalDevices(vk.instance, &count, gpus) < 0) count = 0;
    for (uint32_t i = 0; i < count; i++) {
        VkPhysicalDeviceIDProperties id = {VK_TYPE(PHYSICAL_DEVICE_ID_PROPERTIES)};
        VkPhysicalDeviceProperties2 all = {VK_TYPE(PHYSICAL_DEVICE_PROPERTIES_2), .pNext = &id};
        vkGetPhysicalDeviceProperties2(vk.gpu = gpus[i], &all);
        if (memcmp(id.deviceUUID, uuid, VK_UUID_SIZE) != 0) continue;
        vk_create_device();
        return true;
    }
    vkDestroyInstance(vk.instance, NULL);
    puts("Vulkan offers no device with the CUDA device's UUID");
    return false;
}

static inline void vk_close(void) {
    vkDestroyCommandPool(vk.device, vk.pool, NULL);
    vkDestroyDevice(vk.device, NULL);
    vkDestroyInstance(vk.instance, NULL);
}

/* Shared memory is on the device, dedicated and exportable. The rest is the host's to read. */
static inline void vk_allocate(vk_resource *resource, VkMemoryRequirements needs, bool shared) {
    VkMemoryPropertyFlags wanted =
        shared ? VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
               : VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    VkMemoryDedicatedAllocateInfo dedicated = {VK_TYPE(MEMORY_DEDICATED_ALLOCATE_INFO),
                                               .image = resource->image,
                                               .buffer = resource->buffer};
    VkExportMemoryAllocateInfo exported = {VK_TYPE(EXPORT_MEMORY_ALLOCATE_INFO),
                                           .pNext = &dedicated, .handleTypes = VK_MEMORY_FD};
    VkMemoryAllocateInfo info = {VK_TYPE(MEMORY_ALLOCATE_INFO), .pNext = shared ? &exported : NULL,
                                 .allocationSize = needs.size};
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(vk.gpu, &memory);
    for (uint32_t i = memory.memoryTypeCount; i--;)
        if (needs.memoryTypeBits >> i & 1 &&
            (memory.memoryTypes[i].propertyFlags & wanted) == wanted)
            info.memoryTypeIndex = i;
    VK(vkAllocateMemory(vk.device, &info, NULL, &resource->memory));
    resource->allocated = needs.size;
}

static inline vk_resource vk_buffer(size_t size, bool shared) {
    VkExternalMemoryBufferCreateInfo external = {VK_TYPE(EXTERNAL_MEMORY_BUFFER_CREATE_INFO),
                                                 .handleTypes = VK_MEMORY_FD};
    VkBufferCreateInfo info = {
        VK_TYPE(BUFFER_CREATE_INFO), .pNext = shared ? &external : NULL, .size = size,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_VERTEX_BUFFER_BIT};
    VkMemoryRequirements needs;
    vk_resource made = {0};
    VK(vkCreateBuffer(vk.device, &info, NULL, &made.buffer));
    vkGetBufferMemoryRequirements(vk.device, made.buffer, &needs);
    vk_allocate(&made, needs, shared);
    VK(vkBindBufferMemory(vk.device, made.buffer, made.memory, 0));
    if (!shared) VK(vkMapMemory(vk.device, made.memory, 0, size, 0, &made.host));
    return made;
}

static inline void vk_destroy(vk_resource resource) {
    vkDestroyBuffer(vk.device, resource.buffer, NULL);
    vkDestroyImage(vk.device, resource.image, NULL);
    vkFreeMemory(vk.device, resource.memory, NULL);
}

static inline VkSemaphore vk_semaphore(VkSemaphoreType type) {
    VkSemaphoreTypeCreateInfo typed = {VK_TYPE(SEMAPHORE_TYPE_CREATE_INFO), .semaphoreType = type};
    VkExportSemaphoreCreateInfo exported = {VK_TYPE(EXPORT_SEMAPHORE_CREATE_INFO), .pNext = &typed,
                                            .handleTypes = VK_SEMAPHORE_FD};
    VkSemaphoreCreateInfo info = {VK_TYPE(SEMAPHORE_CREATE_INFO), .pNext = &exported};
    VkSemaphore made;
    VK(vkCreateSemaphore(vk.device, &info, NULL, &made));
    return made;
}

/* These two give a new descriptor, for the caller to close. */
static inline int vk_memory_fd(VkDeviceMemory memory) {
    VkMemoryGetFdInfoKHR info = {VK_TYPE(MEMORY_GET_FD_INFO_KHR), .memory = memory,
                                 .handleType = VK_MEMORY_FD};
    PFN_vkGetMemoryFdKHR get =
        (PFN_vkGetMemoryFdKHR)vkGetDeviceProcAddr(vk.device, "vkGetMemoryFdKHR");
    int fd;
    VK(get(vk.device, &info, &fd));
    return fd;
}

static inline int vk_semaphore_fd(VkSemaphore semaphore) {
    VkSemaphoreGetFdInfoKHR info = {VK_TYPE(SEMAPHORE_GET_FD_INFO_KHR), .semaphore = semaphore,
                                    .handleType = VK_SEMAPHORE_FD};
    PFN_vkGetSemaphoreFdKHR get =
        (PFN_vkGetSemaphoreFdKHR)vkGetDeviceProcAddr(vk.device, "vkGetSemaphoreFdKHR");
    int fd;
    VK(get(vk.device, &info, &fd));
    return fd;
}

static inline VkCommandBuffer vk_begin(void) {
    VkCommandBufferAllocateInfo info = {VK_TYPE(COMMAND_BUFFER_ALLOCATE_INFO),
                                        .commandPool = vk.pool, .commandBufferCount = 1};
    VkCommandBufferBeginInfo begin = {VK_TYPE(COMMAND_BUFFER_BEGIN_INFO)};
    VkCommandBuffer commands;
    VK(vkAllocateCommandBuffers(vk.device, &info, &commands));
    VK(vkBeginCommandBuffer(commands, &begin));
    return commands;
}

/* Passes a shared buffer to CUDA, or takes it from there. */
static inline void vk_hand_over(VkCommandBuffer commands, VkBuffer buffer, bool to_cuda) {
    VkBufferMemoryBarrier barrier = {VK_TYPE(BUFFER_MEMORY_BARRIER),
                                     .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                     .dstAccessMask =
                                         VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT,
                                     .srcQueueFamilyIndex = to_cuda ? 0 : VK_QUEUE_FAMILY_EXTERNAL,
                                     .dstQueueFamilyIndex = to_cuda ? VK_QUEUE_FAMILY_EXTERNAL : 0,
                                     .buffer = buffer,
                                     .size = VK_WHOLE_SIZE};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                         VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, 0, 0, NULL, 1, &barrier, 0, NULL);
}

/* Ends the commands, so that the host can read what they wrote. */
static inline void vk_end(VkCommandBuffer commands) {
    VkMemoryBarrier barrier = {VK_TYPE(MEMORY_BARRIER), .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                               .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_HOST_BIT,
                         0, 1, &barrier, 0, NULL, 0, NULL);
    VK(vkEndCommandBuffer(commands));
}

/* The commands, and either semaphore, may be null. */
static inline void vk_submit(vk_point after, VkCommandBuffer commands, vk_point then) {
    VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    uint32_t waits = after.semaphore != VK_NULL_HANDLE, signals = then.semaphore != VK_NULL_HANDLE;
    VkTimelineSemaphoreSubmitInfo values = {
        VK_TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO), .waitSemaphoreValueCount = waits,
        .pWaitSemaphoreValues = &after.value, .signalSemaphoreValueCount = signals,
        .pSignalSemaphoreValues = &then.value};
    VkSubmitInfo info = {VK_TYPE(SUBMIT_INFO),
                         .pNext = &values,
                         .waitSemaphoreCount = waits,
                         .pWaitSemaphores = &after.semaphore,
                         .pWaitDstStageMask = &stage,
                         .commandBufferCount = commands != NULL,
                         .pCommandBuffers = &commands,
                         .signalSemaphoreCount = signals,
                         .pSignalSemaphores = &then.semaphore};
    VK(vkQueueSubmit(vk.queue, 1, &info, VK_NULL_HANDLE));
}

#endif
