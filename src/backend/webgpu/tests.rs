//! What JS cannot see or cause. These need an adapter, which may be a software one.

use super::{WebGpu, discovery};
use crate::backend::{Array, Backend, Device, Kernel, Map};
use crate::program;
use crate::tensor::DType;

/// A back end that the test can reach into, and an array of four zeros in its memory.
fn with_zeros(test: impl FnOnce(&WebGpu, &Array)) {
    let backend = Box::new(WebGpu::new(discovery::chosen().unwrap()));
    let inside = &raw const *backend;
    let device = Device::new("webgpu", backend);
    // SAFETY: the device keeps the box, whose contents do not move, until after the test.
    test(unsafe { &*inside }, &Array::from_slice(&[0f32; 4], &[4], &device).unwrap());
}

fn increment(backend: &WebGpu, x: &Array) -> crate::error::Result<()> {
    backend.run(&Kernel::Map(Map::new(program!(|x| [x + 1.0]), DType::F32)), &[x.into()], &[Some(x)])
}

#[test]
fn a_batch_is_one_submission() {
    with_zeros(|backend, x| {
        backend.batch(&mut || (0..500).try_for_each(|_| increment(backend, x))).unwrap();
        let mut values = [0f32; 4];
        x.read_bytes(bytemuck::cast_slice_mut(&mut values)).unwrap();
        assert_eq!(values, [500.0; 4]);
        assert_eq!(backend.gpu().unwrap().submissions.get(), 1);
    });
}

#[test]
fn a_lost_device_is_an_error_for_all_that_follows() {
    with_zeros(|backend, x| {
        increment(backend, x).unwrap();
        backend.gpu().unwrap().device.destroy();
        let failures =
            [x.read_bytes(&mut [0; 16]), increment(backend, x), Array::empty(&[999], DType::F32, x.device()).map(drop)];
        for failure in failures {
            assert!(failure.unwrap_err().to_string().contains("Its tensors are gone"));
        }
    });
}
