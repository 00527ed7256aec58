#include "internal.h"

/* ---- Inputs, and the nodes that use them ----
 *
 * To an eager launch, an input is like any other object that is an argument. A node cannot point to
 * its argument, though, and the driver changes all of a node's parameters or none. So each node
 * that uses inputs has a site, with a copy of its other parameters. graph/feeds.c does the rest. */

CUCOREI_SHARED cucorei_verdict cucorei_input_destroy(cucorei_object *object) {
    cucore_input *input = (cucore_input *)object;
    cucorei_object_drop(input->argument.tracked);
    cucorei_alloc_free(input->value);
    return CUCOREI_DONE;
}

static CUCOREI_COLD void cucorei_input_refuse_value(const cucore_arg *value, const char *problem) {
    char flaw[CUCOREI_FLAW_SIZE] = "";
    cucorei_arg_describe_flaw(value, problem, flaw, sizeof flaw);
    (void)CUCOREI_INVALID("value %s", flaw);
}

/* Checks the value for an input, and gives the address of its bytes. */
static cucore_status cucorei_input_check_value(const cucore_arg *value, void **bytes) {
    const char *problem = cucorei_arg_read(value, bytes);
    if (problem) {
        cucorei_input_refuse_value(value, problem);
        return CUCORE_ERROR_INVALID_ARGUMENT;
    }
    if (cucorei_arg_input(value)) return CUCOREI_INVALID("value is an input itself");
    size_t size = cucorei_arg_size(value);
    if (size && size <= CUCOREI_MAX_ARGUMENT_BYTES) return CUCORE_OK;
    return CUCOREI_INVALID("value has %zu bytes, but an argument has from 1 to %d", size,
                           CUCOREI_MAX_ARGUMENT_BYTES);
}

static void cucorei_input_take_value(cucore_input *input, const cucore_arg *value,
                                     const void *bytes) {
    cucorei_tracked *former = input->argument.tracked;
    memcpy(input->value, bytes, input->size);
    input->is_on_host = cucorei_arg_is_on_host(value);
    input->version++;
    input->argument.tracked = cucorei_arg_tracked(value);
    cucorei_object_hold(input->argument.tracked);
    cucorei_object_drop(former);
}

CUDA_CORE_API cucore_status cucore_input_create(cucore_arg value, cucore_input **input) {
    void *bytes = NULL;
    CUCOREI_ENTER_WITH(input);
    CUCOREI_TRY(cucorei_input_check_value(&value, &bytes));
    cucore_input *fresh = CUCOREI_NEW(cucore_input, cucorei_input_class, NULL, NULL);
    CUCOREI_GOT(fresh);
    fresh->object.host_only = true;
    fresh->size = cucorei_arg_size(&value);
    fresh->value = cucorei_alloc_zeroed(fresh->size);
    if (!fresh->value) return cucorei_object_discard(fresh, CUCORE_ERROR_OUT_OF_MEMORY);
    fresh->argument.value = fresh->value;
    fresh->argument.input = fresh;
    cucorei_input_take_value(fresh, &value, bytes);
    fresh->given = value;
    cucorei_object_adopt(fresh, cucore_owned());
    *input = fresh;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_status cucore_input_set(cucore_input *input, cucore_arg value) {
    void *bytes = NULL;
    CUCOREI_ENTER();
    CUCOREI_EXPECT(input, cucorei_input_class);
    CUCOREI_TRY(cucorei_input_check_value(&value, &bytes));
    if (cucorei_arg_size(&value) != input->size)
        return CUCOREI_INVALID("value has %zu bytes, but the input was created with %zu",
                               cucorei_arg_size(&value), input->size);
    /* The same value again need not cost the graphs anything. */
    bool is_same = cucorei_arg_tracked(&value) == input->argument.tracked &&
                   cucorei_arg_is_on_host(&value) == input->is_on_host &&
                   memcmp(input->value, bytes, input->size) == 0;
    if (!is_same) cucorei_input_take_value(input, &value, bytes);
    input->given = value;
    return CUCORE_OK;
}

CUDA_CORE_API cucore_arg cucore_arg_input(const cucore_input *input) {
    if (!cucorei_object_is(input, &cucorei_input_class))
        return cucorei_arg(CUCORE_ARG_DEAD, NULL, 0, NULL);
    return cucorei_arg_of_object(&input->argument, input->size);
}

CUCOREI_SHARED cucorei_verdict cucorei_site_destroy(cucorei_object *object) {
    cucorei_site *site = (cucorei_site *)object;
    cucorei_object_drop(site->inputs);
    cucorei_alloc_free((void *)site->kernel.kernelParams);
    return CUCOREI_DONE;
}

CUCOREI_SHARED cucore_status cucorei_site_add(cucorei_holdings *holdings, void *child,
                                              cucorei_site **site) {
    if (holdings->foreign)
        return CUCOREI_UNSUPPORTED("an input cannot be used in someone else's capture, whose graph "
                                   "would never see it change; the capture is still valid");
    CUCOREI_NEED_CALL(GraphNodeSetParams, "an input in a graph");
    *site = CUCOREI_NEW(cucorei_site, cucorei_site_class, child, NULL);
    CUCOREI_GOT(*site);
    (*site)->inputs = cucorei_holdings_new();
    cucore_status status =
        (*site)->inputs ? cucorei_holdings_add(holdings, *site) : CUCORE_ERROR_OUT_OF_MEMORY;
    cucorei_object_drop(*site);
    return status;
}

CUCOREI_SHARED cucorei_CUDA_KERNEL_NODE_PARAMS cucorei_launch_as_node(
    const cucorei_kernel_binding *binding, const cucorei_CUlaunchConfig *launch, void **values) {
    cucorei_CUDA_KERNEL_NODE_PARAMS params = {
        binding->function,
        {launch->gridDimX, launch->gridDimY, launch->gridDimZ},
        {launch->blockDimX, launch->blockDimY, launch->blockDimZ},
        launch->sharedMemBytes,
        values,
        NULL,
        NULL,
        NULL};
    return params;
}

CUCOREI_SHARED cucore_status cucorei_site_add_for_launch(cucorei_holdings *holdings,
                                                         const cucorei_kernel_binding *binding,
                                                         const cucorei_CUlaunchConfig *launch,
                                                         cucore_args args, void **values,
                                                         cucorei_site **site) {
    size_t bytes = 0;
    bool has_inputs = false;
    for (size_t i = 0; i < args.count; i++) {
        bytes += cucorei_arg_size(&args.items[i]);
        if (cucorei_arg_input(&args.items[i])) has_inputs = true;
    }
    if (!has_inputs) return CUCORE_OK;
    CUCOREI_TRY(cucorei_site_add(holdings, NULL, site));
    /* One block has the arguments' addresses, then their flags, and then their copies. */
    void **own = (void **)cucorei_alloc_zeroed(args.count * (sizeof *own + sizeof(bool)) + bytes);
    CUCOREI_GOT(own);
    (*site)->kernel = cucorei_launch_as_node(binding, launch, own);
    (*site)->is_input = (bool *)(own + args.count);
    char *copy = (char *)((*site)->is_input + args.count);
    for (size_t i = 0; i < args.count; i++) {
        cucore_input *input = cucorei_arg_input(&args.items[i]);
        size_t size = cucorei_arg_size(&args.items[i]);
        if (input) CUCOREI_TRY(cucorei_holdings_add((*site)->inputs, input));
        (*site)->is_input[i] = input != NULL;
        own[i] = input ? input->value : memcpy(copy, values[i], size);
        copy += size;
    }
    return CUCORE_OK;
}
