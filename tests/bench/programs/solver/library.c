/* The solver on this library. */
#include "../on_library.h"
#include "algebra.h"

#define PART_OF(buffer, type, member) \
    cucore_span_slice(cucore_span_of(buffer), offsetof(type, member), sizeof((type *)0)->member)

typedef struct solver {
    cucore_kernel *take_step, *choose_direction, *finish_turn;
    cucore_buffer *system, *state, *blas_workspace, *sparse_workspace;
} solver;

static solver create_solver(void) {
    cucore_code *code = open_kernels();
    solver self = {.take_step = find_kernel(code, "take_step"),
                   .choose_direction = find_kernel(code, "choose_direction"),
                   .finish_turn = find_kernel(code, "finish_turn"),
                   .state = create_buffer(sizeof(solver_state)),
                   .blas_workspace = create_buffer(BLAS_WORKSPACE)};
    cucore_release(code);
    CUCORE_CHECK(cucore_buffer_from_bytes(NULL, &problem, sizeof problem, stream, &self.system));
    size_t size =
        start_algebra(cucore_stream_handle(stream), cucore_use(stream, self.system),
                      cucore_use(stream, self.state), cucore_use(stream, self.blas_workspace));
    self.sparse_workspace = create_buffer(size);
    return self;
}

static void queue_start(const solver *self) {
    const unsigned char zero = 0;
    cucore_span b = PART_OF(self->system, equations, b);
    CUCORE_CHECK(cucore_fill(stream, cucore_span_of(self->state), &zero, sizeof zero));
    CUCORE_CHECK(cucore_copy(stream, PART_OF(self->state, solver_state, r), b));
    CUCORE_CHECK(cucore_copy(stream, PART_OF(self->state, solver_state, p), b));
    CUCORE_CHECK(cucore_copy(stream, PART_OF(self->state, solver_state, at),
                             cucore_span_raw(&first_progress, sizeof first_progress)));
}

static cucore_status queue_turn(cucore_stream *body, void *user) {
    const solver *self = user;
    const cucore_launch_config each_row = {.grid = {BLOCKS}, .block = {THREADS}};
    const cucore_launch_config one_thread = {.grid = {1}, .block = {1}};
    queue_product(cucore_use(body, self->sparse_workspace));
    CUCORE_CHECK(cucore_launch(body, self->take_step, each_row, CUCORE_ARGS(self->state)));
    queue_residual_norm();
    CUCORE_CHECK(cucore_launch(body, self->choose_direction, each_row, CUCORE_ARGS(self->state)));
    return cucore_launch(body, self->finish_turn, one_thread, CUCORE_ARGS(self->state));
}

static cucore_graph *capture_loop(solver *self) {
    cucore_span more = PART_OF(self->state, solver_state, at.more);
    cucore_graph *loop;
    CUCORE_CHECK(cucore_stream_begin_capture(stream, NULL));
    CUCORE_CHECK(cucore_stream_while(stream, more, queue_turn, self));
    CUCORE_CHECK(cucore_stream_end_capture(stream, &loop));
    CUCORE_CHECK(cucore_graph_upload(stream, loop));
    return loop;
}

void run_job(void) {
    solver self = create_solver();
    queue_start(&self);
    /* The libraries do their first-time work in this turn, outside the capture. */
    CUCORE_CHECK(queue_turn(stream, &self));
    cucore_graph *loop = capture_loop(&self);

    begin_main_loop();
    CUCORE_CHECK(cucore_graph_launch(stream, loop));
    end_main_loop();

    CUCORE_CHECK(cucore_copy(stream, cucore_span_raw(solution, sizeof solution),
                             PART_OF(self.state, solver_state, x)));
    stop_algebra();
    CUCORE_RELEASE(loop, self.take_step, self.choose_direction, self.finish_turn);
    CUCORE_RELEASE(self.system, self.state, self.blas_workspace, self.sparse_workspace);
    wait_for_stream();
}
