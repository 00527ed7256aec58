/* The decoder on this library. */
#include "../on_library.h"
#include "step.h"

static cucore_kernel *embed, *normalise, *attend, *activate;
static cucore_buffer *weights, *state, *blas_workspace;
static cucore_input *token, *position;

static cucore_launch_config blocks(unsigned count) {
    return (cucore_launch_config){.grid = {count}, .block = {THREADS}};
}

void queue_normalise(void) {
    CUCORE_CHECK(cucore_launch(stream, normalise, blocks(1), CUCORE_ARGS(state)));
}

void queue_attend(int layer_index) {
    CUCORE_CHECK(cucore_launch(stream, attend, blocks(HEADS), CUCORE_ARGS(state, layer_index)));
}

void queue_activate(void) {
    CUCORE_CHECK(cucore_launch(stream, activate, blocks(HIDDEN / THREADS), CUCORE_ARGS(state)));
}

static void queue_step(void) {
    CUCORE_CHECK(cucore_launch(stream, embed, blocks(WIDTH / THREADS),
                               CUCORE_ARGS(state, weights, token, position)));
    queue_layers(cucore_use(stream, state), cucore_use(stream, weights));
}

static void create_decoder(void) {
    cucore_code *code = open_kernels();
    embed = find_kernel(code, "embed");
    normalise = find_kernel(code, "normalise");
    attend = find_kernel(code, "attend");
    activate = find_kernel(code, "activate");
    cucore_release(code);
    CUCORE_CHECK(cucore_input_create(CUCORE_ARG(0), &token));
    CUCORE_CHECK(cucore_input_create(CUCORE_ARG(0), &position));
    weights = create_buffer(sizeof(model));
    state = create_buffer(sizeof(decoder_state));
    blas_workspace = create_buffer(BLAS_WORKSPACE);
    CUCORE_CHECK(cucore_copy_from_file(stream, cucore_span_of(weights), model_path, 0));
    start_products(cucore_stream_handle(stream), cucore_use(stream, blas_workspace));
}

static cucore_graph *capture_step(void) {
    cucore_graph *step;
    queue_step(); /* cuBLAS does its first-time work here, outside the capture. */
    CUCORE_CHECK(cucore_stream_begin_capture(stream, NULL));
    queue_step();
    CUCORE_CHECK(cucore_stream_end_capture(stream, &step));
    CUCORE_CHECK(cucore_graph_upload(stream, step));
    return step;
}

static void generate(cucore_graph *step) {
    cucore_span on_device = cucore_span_slice(
        cucore_span_of(state), offsetof(decoder_state, logits), sizeof(float[VOCABULARY]));
    for (int i = 0; i < POSITIONS; i++) {
        cucore_buffer *logits;
        CUCORE_CHECK(cucore_input_set(token, CUCORE_ARG(token_at(i))));
        CUCORE_CHECK(cucore_input_set(position, CUCORE_ARG(i)));
        CUCORE_CHECK(cucore_graph_launch(stream, step));
        CUCORE_CHECK(cucore_download(stream, on_device, &logits));
        CUCORE_CHECK(cucore_buffer_sync(logits));
        accept_logits(i, cucore_buffer_handle(logits));
        cucore_release(logits);
    }
}

void run_job(void) {
    create_decoder();
    cucore_graph *step = capture_step();

    begin_main_loop();
    generate(step);
    end_main_loop();

    stop_products();
    CUCORE_RELEASE(step, token, position, weights, state, blas_workspace);
    CUCORE_RELEASE(embed, normalise, attend, activate);
    wait_for_stream();
}
