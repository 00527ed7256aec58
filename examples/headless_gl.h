/* An OpenGL 4.5 context with no window: what an engine has already. */
#ifndef HEADLESS_GL_H
#define HEADLESS_GL_H

#define GL_GLEXT_PROTOTYPES
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/glcorearb.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void gl_close(void) {
    EGLDisplay display = eglGetCurrentDisplay();
    eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
    eglTerminate(display); /* destroys the context, and all objects in it */
}

static inline bool gl_open_on(EGLDeviceEXT device) {
    static const EGLint version[] = {EGL_CONTEXT_MAJOR_VERSION, 4, EGL_CONTEXT_MINOR_VERSION, 5,
                                     EGL_NONE};
    EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_DEVICE_EXT, device, NULL);
    if (!eglInitialize(display, NULL, NULL) || !eglBindAPI(EGL_OPENGL_API)) return false;
    EGLContext made = eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, version);
    if (made && eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, made)) return true;
    eglTerminate(display);
    return false;
}

static inline bool gl_runs_on(const void *uuid) {
    enum { DEVICE_UUID = 0x9597 }; /* of GL_EXT_memory_object */
    GLubyte found[16] = {0};
    void (*get)(GLenum, GLuint, GLubyte *) =
        (void (*)(GLenum, GLuint, GLubyte *))eglGetProcAddress("glGetUnsignedBytei_vEXT");
    if (get) get(DEVICE_UUID, 0, found);
    return memcmp(found, uuid, sizeof found) == 0;
}

/* Makes a context current on the NVIDIA GPU with that UUID, or says why it cannot. */
static inline bool gl_open(const void *uuid) {
    PFNEGLQUERYDEVICESEXTPROC list =
        (PFNEGLQUERYDEVICESEXTPROC)eglGetProcAddress("eglQueryDevicesEXT");
    PFNEGLQUERYDEVICESTRINGEXTPROC describe =
        (PFNEGLQUERYDEVICESTRINGEXTPROC)eglGetProcAddress("eglQueryDeviceStringEXT");
    EGLDeviceEXT devices[32];
    EGLint count = 0;
    if (list && describe) list(32, devices, &count);
    for (int i = 0; describe && i < count; i++) {
        const char *extensions = describe(devices[i], EGL_EXTENSIONS);
        if (!extensions || !strstr(extensions, "EGL_NV_device_cuda")) continue;
        if (!gl_open_on(devices[i])) continue;
        if (gl_runs_on(uuid)) return true;
        gl_close();
    }
    puts("EGL offers no NVIDIA OpenGL driver for the CUDA device");
    return false;
}

static inline GLuint gl_buffer(size_t size) {
    GLuint name;
    glCreateBuffers(1, &name);
    glNamedBufferData(name, (GLsizeiptr)size, NULL, GL_DYNAMIC_DRAW);
    return name;
}

static inline GLuint gl_texture(GLenum format, int width, int height, int levels) {
    GLuint name;
    glCreateTextures(GL_TEXTURE_2D, 1, &name);
    glTextureStorage2D(name, levels, format, width, height);
    return name;
}

/* Gives a renderbuffer that drawing goes to and glReadPixels comes from. */
static inline GLuint gl_screen(int width, int height) {
    GLuint pixels, framebuffer;
    glCreateRenderbuffers(1, &pixels);
    glNamedRenderbufferStorage(pixels, GL_RGBA8, width, height);
    glCreateFramebuffers(1, &framebuffer);
    glNamedFramebufferRenderbuffer(framebuffer, GL_COLOR_ATTACHMENT0, GL_RENDERBUFFER, pixels);
    glBindFramebuffer(GL_FRAMEBUFFER, framebuffer);
    glViewport(0, 0, width, height);
    return pixels;
}

static inline void gl_use_shaders(const char *vertex, const char *fragment) {
    GLuint program = glCreateProgram();
    for (int i = 0; i < 2; i++) {
        GLuint shader = glCreateShader(i ? GL_FRAGMENT_SHADER : GL_VERTEX_SHADER);
        glShaderSource(shader, 1, i ? &fragment : &vertex, NULL);
        glCompileShader(shader);
        glAttachShader(program, shader);
    }
    glLinkProgram(program);
    glUseProgram(program);
}

/* Makes the buffer the source of attribute 0, four floats for each vertex. */
static inline void gl_use_vertices(GLuint buffer) {
    GLuint layout;
    glCreateVertexArrays(1, &layout);
    glBindVertexArray(layout);
    glBindBuffer(GL_ARRAY_BUFFER, buffer);
    glVertexAttribPointer(0, 4, GL_FLOAT, GL_FALSE, 0, NULL);
    glEnableVertexAttribArray(0);
}

/* rgba is as glReadPixels gives it, bottom row first. */
static inline bool gl_save_ppm(const char *path, const GLubyte *rgba, int width, int height) {
    FILE *file = fopen(path, "wb");
    if (!file) return false;
    fprintf(file, "P6\n%d %d\n255\n", width, height);
    for (long y = height - 1; y >= 0; y--)
        for (long x = 0; x < width; x++) fwrite(rgba + 4 * (y * width + x), 3, 1, file);
    bool written = !ferror(file);
    return fclose(file) == 0 && written;
}

#endif
