/* The tests find this file in place of the joined header, so that they test src/ as it is now, and
 * so that compilers, assertions and sanitizers name the files and lines of src/. */
#include "../../src/cuda_core.in"
