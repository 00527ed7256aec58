/* What the cases about graphs share. Whatever goes wrong in here fails the case. */
#ifndef GRAPH_SUPPORT_H
#define GRAPH_SUPPORT_H

#include "safety_support.h"

enum { WORDS = SMALL / sizeof(unsigned) };

#define NODE(node_kind, ...) (&(cucore_node_options){.kind = CUCORE_NODE_##node_kind, __VA_ARGS__})
#define AFTER(...) \
    .after = (cucore_node *[]){__VA_ARGS__}, .after_count = LENGTH(((cucore_node *[]){__VA_ARGS__}))
/* The fields for a kernel with one thread for each word of a SMALL buffer. */
#define OVER_WORDS(which, ...) \
    .kernel = (which), .config = cucore_cover(WORDS), .args = CUCORE_ARGS(__VA_ARGS__, (int)WORDS)

cucore_graph *new_graph(const scene *s);
cucore_graph *kept_graph(scene *s); /* lent until scene_close */
cucore_node *add_node(cucore_graph *graph, const cucore_node_options *options);
size_t node_count(cucore_graph *graph);

void begin_capture(cucore_stream *stream);
cucore_graph *end_capture(cucore_stream *stream);
void break_capture(const scene *s, cucore_stream *stream);
void queue_add(cucore_stream *stream, cucore_kernel *add, cucore_buffer *buffer, unsigned value);

/* These stand for another library's calls: they go to the driver, with nothing but addresses. The
 * kernel fills WORDS words, and can get its arguments as one block. */
void library_fill(const scene *s, cucore_stream *stream, void *address, unsigned value);
void library_fill_packed(const scene *s, cucore_stream *stream, void *address, unsigned value);
void library_copy(const scene *s, cucore_stream *stream, void *target, const void *source);

/* Zeroes the scene's result and launches the graph. Gives the word that then fills the result. */
unsigned result_of(const scene *s, cucore_graph *graph);

#endif
