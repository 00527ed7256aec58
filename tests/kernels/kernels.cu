/* The kernels of the test suite. This one text is compiled by nvcc, by NVRTC with no headers, and
 * as C into the simulated driver. After a change, run generate.sh. */

/* BEGIN shared with the host */
enum { GATE_TIMED_OUT = -1 };

struct by_value { /* 24 bytes */
    double real;
    long long wide;
    int narrow[2];
};

struct every_type_result {
    char c;
    short s;
    int i;
    long long ll;
    float f;
    double d;
    bool b;
    struct by_value v;
};
/* END shared with the host */

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#define DYNAMIC_SHARED(name) extern __shared__ volatile unsigned char name[]

static __device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* Holds its stream until *open is non-zero. The time-out keeps a broken test from hanging the GPU.
 * The simulator has no use for the body: its queue knows about gates. */
KERNEL gate(volatile int *open) {
    unsigned long long deadline = nanoseconds() + 10000000000ull;
    while (!*open) {
        if (nanoseconds() > deadline) *open = GATE_TIMED_OUT;
    }
}

KERNEL fault() {
    *(volatile int *)16 = 1;
}
#endif

#define THREAD_INDEX ((long long)blockIdx.x * blockDim.x + threadIdx.x)

KERNEL saxpy(float a, const float *x, float *y, int n) {
    long long i = THREAD_INDEX;
    if (i < n) y[i] = a * x[i] + y[i];
}

KERNEL fill_u32(unsigned *p, unsigned value, int n) {
    long long i = THREAD_INDEX;
    if (i < n) p[i] = value;
}

KERNEL copy_u32(unsigned *target, const unsigned *source, int n) {
    long long i = THREAD_INDEX;
    if (i < n) target[i] = source[i];
}

KERNEL add_u32(unsigned *p, unsigned value, int n) {
    long long i = THREAD_INDEX;
    if (i < n) p[i] += value;
}

KERNEL empty(void) {}

KERNEL report_dims(unsigned *out) {
    if (THREAD_INDEX != 0) return;
    out[0] = gridDim.x;
    out[1] = gridDim.y;
    out[2] = gridDim.z;
    out[3] = blockDim.x;
    out[4] = blockDim.y;
    out[5] = blockDim.z;
}

/* Sets *out to bytes, by way of 16 static shared bytes and the last of the dynamic ones. */
KERNEL use_shared(unsigned *out, int bytes) {
    __shared__ volatile unsigned fixed[4];
    DYNAMIC_SHARED(dynamic);
    if (THREAD_INDEX != 0) return;
    fixed[bytes & 3] = (unsigned)bytes;
    if (bytes > 0) dynamic[bytes - 1] = 1;
    *out = bytes > 0 ? fixed[bytes & 3] * dynamic[bytes - 1] : 0;
}

KERNEL every_type(char c, short s, int i, long long ll, float f, double d, bool b,
                  struct by_value v, struct every_type_result *out) {
    out->c = c;
    out->s = s;
    out->i = i;
    out->ll = ll;
    out->f = f;
    out->d = d;
    out->b = b;
    out->v = v;
}

KERNEL sum32(int *out, int a1, int a2, int a3, int a4, int a5, int a6, int a7, int a8, int a9,
             int a10, int a11, int a12, int a13, int a14, int a15, int a16, int a17, int a18,
             int a19, int a20, int a21, int a22, int a23, int a24, int a25, int a26, int a27,
             int a28, int a29, int a30, int a31) {
    *out = a1 + a2 + a3 + a4 + a5 + a6 + a7 + a8 + a9 + a10 + a11 + a12 + a13 + a14 + a15 + a16 +
           a17 + a18 + a19 + a20 + a21 + a22 + a23 + a24 + a25 + a26 + a27 + a28 + a29 + a30 + a31;
}

KERNEL sum40(int *out, int a1, int a2, int a3, int a4, int a5, int a6, int a7, int a8, int a9,
             int a10, int a11, int a12, int a13, int a14, int a15, int a16, int a17, int a18,
             int a19, int a20, int a21, int a22, int a23, int a24, int a25, int a26, int a27,
             int a28, int a29, int a30, int a31, int a32, int a33, int a34, int a35, int a36,
             int a37, int a38, int a39) {
    *out = a1 + a2 + a3 + a4 + a5 + a6 + a7 + a8 + a9 + a10 + a11 + a12 + a13 + a14 + a15 + a16 +
           a17 + a18 + a19 + a20 + a21 + a22 + a23 + a24 + a25 + a26 + a27 + a28 + a29 + a30 + a31 +
           a32 + a33 + a34 + a35 + a36 + a37 + a38 + a39;
}
