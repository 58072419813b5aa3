//! Quantizes, looks up and multiplies from Rust.
//!
//!   rustc --edition 2021 from_rust.rs -L PATH
//!
//! A struct that starts with its size may stop early, so these declare only the fields they use.
use std::ffi::{c_void, CStr};
use std::mem::{size_of, size_of_val, zeroed};
use std::os::raw::c_char;
use std::ptr::{null, null_mut};

type Handle = *mut c_void;

const F32: i32 = 1;
const I32: i32 = 4;
const PLANE_DATA: i32 = 1;

#[repr(C)]
struct Error { status: i32, reserved: i32, position: i64, message: [c_char; 496] }
#[repr(C)]
struct Dense { data: *mut c_void, bytes: u64, rows: i64, cols: i64, row_stride: i64, dtype: i32, reserved: i32 }
#[repr(C)]
struct Plane { data: *mut u8, bytes: u64, row_stride: i64, role: i32, reserved: i32 }
#[repr(C)]
struct TensorDesc { size: u64, format: Handle, rows: i64, cols: i64, planes: *const Plane, plane_count: i32, read_only: i32 }
#[repr(C)]
struct QuantizeArgs { size: u64, x: Dense, out: Handle }
#[repr(C)]
struct EmbeddingArgs { size: u64, table: Handle, indices: Dense, out: Dense }
#[repr(C)]
struct MatmulArgs { size: u64, x: Dense, x_quantized: Handle, weights: Handle, bias: Dense, out: Dense }

#[link(name = "lowbit")]
extern "C" {
    fn lowbit_context_create(desc: *const c_void, context: &mut Handle, error: &mut Error) -> i32;
    fn lowbit_format_parse(name: *const u8, format: &mut Handle, error: &mut Error) -> i32;
    fn lowbit_tensor_create(desc: &TensorDesc, tensor: &mut Handle, error: &mut Error) -> i32;
    fn lowbit_quantize(context: Handle, args: &QuantizeArgs, error: &mut Error) -> i32;
    fn lowbit_embedding(context: Handle, args: &EmbeddingArgs, error: &mut Error) -> i32;
    fn lowbit_matmul(context: Handle, args: &MatmulArgs, error: &mut Error) -> i32;
    fn lowbit_tensor_destroy(tensor: Handle);
    fn lowbit_format_destroy(format: Handle);
    fn lowbit_context_destroy(context: Handle);
}

fn size<T>() -> u64 {
    size_of::<T>() as u64
}

fn dense<T>(values: &mut [T], rows: usize, dtype: i32) -> Dense {
    let (bytes, cols) = (size_of_val(values) as u64, (values.len() / rows) as i64);
    Dense { data: values.as_mut_ptr().cast(), bytes, rows: rows as i64, cols, row_stride: 0, dtype, reserved: 0 }
}

unsafe fn check(call: impl FnOnce(&mut Error) -> i32) -> Result<(), String> {
    let mut error: Error = zeroed();
    match call(&mut error) {
        0 => Ok(()),
        _ => Err(CStr::from_ptr(error.message.as_ptr()).to_string_lossy().into_owned()),
    }
}

fn main() -> Result<(), String> {
    const N: usize = 4;
    const K: usize = 32;
    let mut weights: Vec<f32> = (0..(N * K) as i32).map(|i| ((i / K as i32 + 1) * (i % 16 - 8)) as f32).collect();
    let (mut x, mut y, mut row, mut index) = ([1f32; K], [0f32; N], [0f32; K], [2i32]);
    let mut blocks = [0u8; N * 18];
    let (mut context, mut format, mut q) = (null_mut(), null_mut(), null_mut());
    unsafe {
        check(|e| lowbit_context_create(null(), &mut context, e))?;
        check(|e| lowbit_format_parse(b"q4_0\0".as_ptr(), &mut format, e))?;
        let plane = Plane { data: blocks.as_mut_ptr(), bytes: blocks.len() as u64, row_stride: 0, role: PLANE_DATA, reserved: 0 };
        let desc = TensorDesc { size: size::<TensorDesc>(), format, rows: N as i64, cols: K as i64, planes: &plane, plane_count: 1, read_only: 0 };
        check(|e| lowbit_tensor_create(&desc, &mut q, e))?;

        let args = QuantizeArgs { size: size::<QuantizeArgs>(), x: dense(&mut weights, N, F32), out: q };
        check(|e| lowbit_quantize(context, &args, e))?;
        let args = EmbeddingArgs { size: size::<EmbeddingArgs>(), table: q, indices: dense(&mut index, 1, I32), out: dense(&mut row, 1, F32) };
        check(|e| lowbit_embedding(context, &args, e))?;
        let args = MatmulArgs { size: size::<MatmulArgs>(), x: dense(&mut x, 1, F32), weights: q, out: dense(&mut y, 1, F32), ..zeroed() };
        check(|e| lowbit_matmul(context, &args, e))?;

        lowbit_tensor_destroy(q);
        lowbit_format_destroy(format);
        lowbit_context_destroy(context);
    }
    println!("y = {} {} {} {}; row 2 = {} {} ...", y[0], y[1], y[2], y[3], row[0], row[1]);
    Ok(())
}
