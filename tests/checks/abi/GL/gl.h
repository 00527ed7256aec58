/* All that cudaGL.h needs, where OpenGL's own header is not installed. */
#pragma once
typedef unsigned GLuint;
typedef unsigned GLenum;
