//! Launches y = a * x + y through bindings from bindgen, and checks the result.
//! docs/bindings.md has the commands that build it.

#[allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals)]
mod sys {
    include!(env!("CUDA_CORE_BINDINGS"));
}

use std::ffi::{CStr, CString};
use std::mem::size_of_val;
use std::process::exit;
use std::ptr::{null, null_mut};
use sys::*;

const SOURCE: &str = r#"
extern "C" __global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}
"#;

/// Ends the process on a failure, with status 77 if the machine lacks a GPU or NVRTC.
fn check(status: cucore_status) {
    if status == CUCORE_OK {
        return;
    }
    let message = unsafe { CStr::from_ptr((*cucore_last_error()).message) };
    eprintln!("{}", message.to_string_lossy());
    match status {
        CUCORE_ERROR_NO_DRIVER | CUCORE_ERROR_NO_DEVICE | CUCORE_ERROR_NO_COMPILER => exit(77),
        _ => exit(1),
    }
}

unsafe fn upload(stream: *mut cucore_stream, values: &[f32]) -> *mut cucore_buffer {
    let mut buffer = null_mut();
    let size = size_of_val(values) as _;
    check(cucore_buffer_from_bytes(null_mut(), values.as_ptr().cast(), size, stream, &mut buffer));
    buffer
}

unsafe fn saxpy(a: f32, x: &[f32], y: &mut [f32]) {
    assert_eq!(x.len(), y.len());
    let source = CString::new(SOURCE).unwrap();
    let name = CString::new("saxpy").unwrap();
    let mut gpu = null_mut();
    let mut stream = null_mut();
    let mut code = null_mut();
    let mut kernel = null_mut();
    check(cucore_context_create(null(), &mut gpu));
    check(cucore_stream_create(gpu, null(), &mut stream));
    check(cucore_code_compile(gpu, source.as_ptr(), null(), &mut code));
    check(cucore_kernel_from_code(code, name.as_ptr(), &mut kernel));
    let device_x = upload(stream, x);
    let device_y = upload(stream, y);

    let items = [
        cucore_arg_float(a),
        cucore_arg_buffer(device_x),
        cucore_arg_buffer(device_y),
        cucore_arg_int(x.len() as _),
    ];
    let arguments = cucore_args_of(items.len() as _, items.as_ptr());
    check(cucore_launch(stream, kernel, cucore_cover(x.len() as _), arguments));
    check(cucore_read(stream, y.as_mut_ptr().cast(), device_y, size_of_val(y) as _));

    cucore_release(gpu.cast());
    cucore_release(stream.cast());
    cucore_release(code.cast());
    cucore_release(kernel.cast());
    cucore_release(device_x.cast());
    cucore_release(device_y.cast());
}

fn main() {
    assert_eq!(unsafe { cucore_version() }, CUCORE_VERSION as i32);
    let mut y = [10.0; 4];
    unsafe { saxpy(2.0, &[1.0, 2.0, 3.0, 4.0], &mut y) };
    println!("{:?}", y);
    assert_eq!(y, [12.0, 14.0, 16.0, 18.0]);
}
