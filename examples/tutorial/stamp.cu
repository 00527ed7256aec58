/* Adds a watermark to a frame of n pixels. */
extern "C" __global__ void stamp(float strength, const float *mark, float *frame, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) frame[i] += strength * mark[i];
}
