/* Views and their exchange do not wait for the GPU, unless the host is to read or write them. */
#include "tensor_support.h"

#include "launch_support.h"
#include "waits_support.h"

enum { SIDE = 32 }; /* A square of words with this side is SMALL. */

static cucore_view square_of(cucore_buffer *buffer) {
    cucore_view view;
    CHECK_OK(cucore_view_from_buffer(buffer, 0, CUCORE_UINT32, SHAPE(SIDE, SIDE), NULL, &view));
    return view;
}

TEST_BEHIND_GATES(dtypes_and_layouts_do_not_wait) {
    const cucore_location unknown = {0, 0};
    const cucore_dtype word = CUCORE_UINT32;
    scene s = scene_open();
    void *memory = cucore_buffer_handle(s.result);
    cucore_view square, view;
    cucore_dtype named;
    DLTensor tensor;
    char text[128];

    watch_start(&s);
    NO_WAIT_CHECK(cucore_dtype_equal(word, cucore_dtype_of(CUCORE_DTYPE_UINT, 32, 1)));
    NO_WAIT_CHECK(cucore_dtype_bits(word) == 32);
    NO_WAIT_CHECK(cucore_dtype_size(word) == 4);
    NO_WAIT_CHECK(cucore_dtype_is_known(word));
    NO_WAIT(cucore_dtype_from_name(cucore_dtype_name(word, text), &named));

    NO_WAIT(cucore_view_from_pointer(memory, unknown, word, SHAPE(SMALL_WORDS), NULL, &view));
    NO_WAIT(cucore_view_from_buffer(s.result, 0, word, SHAPE(SIDE, SIDE), NULL, &square));
    NO_WAIT_CHECK(cucore_view_is_contiguous(&square));
    NO_WAIT_CHECK(!cucore_view_is_fortran_contiguous(&square));
    NO_WAIT_CHECK(cucore_view_count(&square) == SMALL_WORDS);
    NO_WAIT_CHECK(cucore_view_extent(&square) == SMALL);
    NO_WAIT_CHECK(cucore_view_span(&square).data == memory);
    NO_WAIT_CHECK(strstr(cucore_view_describe(&square, text, sizeof text), "uint32") != NULL);
    NO_WAIT(cucore_view_check(&square, &(cucore_view_requirements){.ndim = 2}));
    NO_WAIT(cucore_view_to_dltensor(&square, &tensor));
    NO_WAIT(cucore_view_from_dltensor(&tensor, &view));

    NO_WAIT(cucore_view_reinterpret(&square, CUCORE_FLOAT32, &view));
    NO_WAIT(cucore_view_reshape(&view, SHAPE(2, -1), &view));
    NO_WAIT(cucore_view_slice(&view, 0, 0, 1, 1, &view));
    NO_WAIT(cucore_view_squeeze(&view, 0, &view));
    NO_WAIT(cucore_view_unsqueeze(&view, 0, &view));
    NO_WAIT(cucore_view_broadcast(&view, SHAPE(3, SMALL_WORDS / 2), &view));
    NO_WAIT(cucore_view_permute(&view, NULL, &view));
    watch_stop();

    CHECK(view.shape[0] == SMALL_WORDS / 2 && view.shape[1] == 3);
    scene_close(&s);
}

/* Nothing but the warm-up has loaded the kernels for strided copies. */
TEST_BEHIND_GATES(copying_views_after_a_warm_up_does_not_wait) {
    scene s = scene_open();
    cucore_view pinned = square_of(rig_buffer_of(&s.rig, PLAIN_PINNED, SMALL));
    cucore_view result = square_of(s.result), square, turned;
    cucore_buffer *buffer;
    CHECK_OK(cucore_context_warm_up(s.context, 0));

    watch_start(&s);
    NO_WAIT(cucore_view_create(NULL, CUCORE_UINT32, SHAPE(SIDE, SIDE), s.home, &square, &buffer));
    if (buffer)
        NO_WAIT(cucore_launch(s.home, s.fill, cucore_cover(SMALL_WORDS),
                              CUCORE_ARGS(cucore_arg_view(&square), 9u, (int)SMALL_WORDS)));
    NO_WAIT(cucore_view_permute(&square, NULL, &turned));
    /* These two overlap, so the copy needs scratch memory. */
    NO_WAIT(cucore_view_copy(s.home, &square, &turned));
    NO_WAIT(cucore_view_copy(s.home, &pinned, &turned));
    NO_WAIT(cucore_view_copy(s.home, &result, &pinned));
    NO_WAIT_VOID(cucore_release(buffer));
    watch_stop();

    CHECK(holds_words(s.home, s.result, 9));
    scene_close(&s);
}

TEST_BEHIND_GATES(pitched_copies_and_wide_fills_load_no_kernel) {
    const double pi = 3.14159;
    scene s = scene_open();
    cucore_buffer *pinned = rig_buffer_of(&s.rig, PLAIN_PINNED, SMALL), *buffer;
    cucore_view rows, pitched;
    CHECK_OK(cucore_view_from_buffer(pinned, 0, CUCORE_UINT8, SHAPE(4, 256), NULL, &rows));

    watch_start(&s);
    NO_WAIT(
        cucore_view_create_pitched(NULL, CUCORE_UINT8, SHAPE(4, 256), s.home, &pitched, &buffer));
    NO_WAIT(cucore_view_copy(s.home, &pitched, &rows));
    NO_WAIT(cucore_view_copy(s.home, &rows, &pitched));
    NO_WAIT(cucore_fill(s.home, cucore_span_of(s.result), &pi, sizeof pi));
    NO_WAIT_VOID(cucore_release(buffer));
    watch_stop();
    scene_close(&s);
}

/* The warm-up has pinned none of the memory for the download, which is of another size. */
TEST_BEHIND_GATES(uploads_and_downloads_do_not_wait) {
    static unsigned words[WORDS] = {9};
    scene s = scene_open();
    cucore_span large = cucore_span_of(rig_buffer(&s.rig, 16 * SMALL));
    cucore_buffer *back;
    bool done;
    CHECK_OK(cucore_context_warm_up(s.context, 0));

    watch_start(&s);
    NO_WAIT(cucore_upload(s.home, large, words, sizeof words));
    NO_WAIT(cucore_download(s.home, large, &back));
    NO_WAIT(cucore_buffer_query(back, &done));
    watch_stop();

    CHECK_OK(cucore_buffer_sync(back));
    CHECK_EQ(*(const unsigned *)cucore_buffer_handle(back), 9);
    cucore_release(back);
    scene_close(&s);
}

TEST_BEHIND_GATES(handing_views_over_does_not_wait) {
    scene s = scene_open();
    cucore_stream *consumer = rig_stream(&s.rig);
    const cucore_dlpack_request in_place = {.stream = (intptr_t)cucore_stream_handle(consumer)};
    const cucore_dlpack_request copied = {.stream = in_place.stream, .copy = CUCORE_COPY_ALWAYS};
    unsigned words[4] = {0};
    cucore_view on_host = host_view(words, CUCORE_UINT32, SHAPE(4), NULL);
    cucore_view square = square_of(s.result), view;
    cucore_array_interface_export offer;
    cucore_dlpack tensor;
    cucore_buffer *buffer;

    watch_start(&s);
    NO_WAIT(cucore_view_to_dlpack(&square, s.home, &in_place, &tensor));
    NO_WAIT(cucore_view_from_dlpack(&tensor, NULL, &view, &buffer));
    NO_WAIT_CHECK(view.data == square.data);
    NO_WAIT_VOID(cucore_release(buffer));
    NO_WAIT(cucore_view_to_dlpack(&square, s.home, &copied, &tensor));
    NO_WAIT_VOID(cucore_dlpack_discard(&tensor));
    NO_WAIT(cucore_view_to_cuda_array_interface(&square, s.home, &offer));
    NO_WAIT(cucore_view_from_cuda_array_interface(&offer.array, consumer, &view));
    NO_WAIT(cucore_view_to_array_interface(&on_host, NULL, &offer));
    NO_WAIT(cucore_view_from_array_interface(&offer.array, &view));
    watch_stop();

    CHECK_EQ(view.data, words);
    scene_close(&s);
}

TEST_BEHIND_GATES(importing_objects_does_not_wait) {
    scene s = scene_open();
    const cucore_import_options options = {.stream = rig_stream(&s.rig)};
    cucore_view square = square_of(s.result), view;
    cucore_stream *of_object, *of_exchange;
    cucore_buffer *imports[3];
    framework object;
    cucore_mr *mr;
    framework_open(&object, square.data, ON_DEVICE);
    object.stream = cucore_stream_handle(s.home);

    watch_start(&s);
    NO_WAIT(cucore_view_from_object(&object, &object.protocols, &options, &view, &imports[0]));
    NO_WAIT(
        cucore_view_from_object(&square, cucore_view_protocols(), &options, &view, &imports[1]));
    NO_WAIT(
        cucore_view_from_object(s.result, cucore_buffer_protocols(), &options, &view, &imports[2]));
    NO_WAIT(cucore_stream_from_object(s.context, s.home, cucore_stream_protocols(), &of_object));
    NO_WAIT(cucore_view_from_exchange(&object, &object.exchange, &view));
    NO_WAIT(cucore_stream_from_exchange(&object.exchange, 0, &of_exchange));
    NO_WAIT(cucore_mr_from_exchange(&object.exchange, ON_DEVICE, &mr));
    void *created[] = {imports[0], imports[1], imports[2], of_object, of_exchange, mr};
    for (size_t i = 0; i < LENGTH(created); i++) NO_WAIT_VOID(cucore_release(created[i]));
    watch_stop();

    await_count(&object.tensor.deletions, 1);
    scene_close(&s);
}

TEST_BEHIND_GATES(tensor_maps_do_not_wait) {
    NEEDS_CLUSTERS();
    const cucore_im2col columns = {{0, -1}, {0, 1}, .channels = 4, .pixels = 8};
    const unsigned box[] = {4, 4};
    scene s = scene_open();
    cucore_view first = square_of(s.result), second = square_of(rig_buffer(&s.rig, SMALL)), image;
    cucore_tensor_map *tiled, *gathering;
    CHECK_OK(cucore_view_reshape(&first, SHAPE(1, 16, 16, 4), &image));

    watch_start(&s);
    NO_WAIT(cucore_tensor_map_create_tiled(s.context, &first, box, NULL, &tiled));
    NO_WAIT(cucore_tensor_map_create_im2col(s.context, &image, &columns, NULL, &gathering));
    NO_WAIT(cucore_tensor_map_replace_address(tiled, &second));
    NO_WAIT_CHECK(cucore_tensor_map_data(tiled) != NULL);
    NO_WAIT_CHECK(cucore_arg_tensor_map(tiled).size == CUCORE_TENSOR_MAP_SIZE);
    NO_WAIT_VOID(cucore_release(gathering));
    NO_WAIT_VOID(cucore_release(tiled));
    watch_stop();

    scene_close(&s);
}
