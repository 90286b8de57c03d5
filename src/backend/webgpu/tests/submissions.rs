//! How work is gathered and split, and what becomes of work that is lost.

use super::{Bench, fast_cases};
use crate::backend::webgpu::budget::offered_bytes;
use crate::backend::webgpu::memory::FAULT;
use crate::backend::{Array, Kernel, Map, dispatch};
use crate::error::Result;
use crate::program;
use crate::tensor::DType;

fn zeros(bench: &Bench, size: usize) -> Array {
    Array::from_slice(&vec![0f32; size], &[size], &bench.device).unwrap()
}

fn increment(x: &Array) -> Result<()> {
    dispatch(&Kernel::Map(Map::new(program!(|x| [x + 1.0]), DType::F32)), &[x.into()], &[Some(x)])
}

fn read(x: &Array) -> Result<Vec<f32>> {
    let mut values = vec![0f32; x.size()];
    x.read_bytes(bytemuck::cast_slice_mut(&mut values)).map(|()| values)
}

fn assert_is_gone<T>(outcome: Result<T>, reason: &str) {
    let message = outcome.err().expect("it should have failed").to_string();
    assert!(message.contains(reason) && message.contains("Its tensors are gone"), "{message}");
}

#[test]
fn a_batch_is_one_submission() {
    let bench = Bench::new(|_| {});
    let x = zeros(&bench, 4);
    bench.device.backend().batch(&mut || (0..500).try_for_each(|_| increment(&x))).unwrap();
    assert_eq!(bench.gpu().submissions.get(), 1);
    assert_eq!(read(&x).unwrap(), [500.0; 4]);
}

#[test]
fn too_much_work_for_one_submission_is_split_even_in_a_batch() {
    // An increment is about 2^16 for each workgroup of 256 elements.
    let bench = Bench::new(|choice| choice.most_work = 1 << 19);
    let (small, large) = (zeros(&bench, 4), zeros(&bench, 256 * 80 + 3));
    bench.device.backend().batch(&mut || (0..40).try_for_each(|_| increment(&small))).unwrap();
    assert_eq!(bench.gpu().submissions.get(), 4);
    assert_eq!(read(&small).unwrap(), [40.0; 4]);

    let before = bench.gpu().submissions.get();
    increment(&large).unwrap();
    assert_eq!(bench.gpu().submissions.get() - before, 10);
    assert!(read(&large).unwrap().iter().all(|&value| value == 1.0));
}

#[test]
fn a_product_can_be_split_down_to_single_workgroups() {
    let bench = Bench::new(|choice| choice.most_work = 1);
    fast_cases::product([2, 70, 20, 130], DType::F32, [fast_cases::Lying::Rows; 2], true).check(&bench.device);
    assert!(bench.gpu().submissions.get() >= 2 * 2 * 3);
}

#[test]
fn a_submission_that_is_dropped_without_a_word_fails_every_read() {
    for waits in [true, false] {
        let bench = Bench::new(|_| {});
        let (gpu, x) = (bench.gpu(), zeros(&bench, 4));
        increment(&x).unwrap();
        assert_eq!(read(&x).unwrap(), [1.0; 4]);
        // It leaves the count as it was, as if its dispatches had never run.
        let (record, earlier) = (gpu.memory.buffer(FAULT), gpu.submissions.get() as u32);
        gpu.submit(|_| {}).unwrap();
        gpu.queue.write_buffer(&record, 20, &earlier.to_ne_bytes());
        gpu.submit(|_| {}).unwrap();
        if waits {
            assert_is_gone(read(&x), "has dropped some of its work");
        } else {
            let mut download = x.begin_read().unwrap();
            gpu.wait_for(None).unwrap();
            assert_is_gone(download.poll(&mut [0; 16]), "has dropped some of its work");
        }
        assert_is_gone(increment(&x), "has dropped some of its work");
    }
}

#[test]
fn a_lost_device_is_an_error_for_all_that_follows() {
    let bench = Bench::new(|_| {});
    let x = zeros(&bench, 4);
    increment(&x).unwrap();
    bench.gpu().device.destroy();
    assert_is_gone(read(&x), "");
    assert_is_gone(increment(&x), "");
    assert_is_gone(Array::empty(&[999], DType::F32, x.device()), "");
}

#[test]
#[ignore = "needs a driver that tells its budget, as a GPU's or the lavapipe of Mesa 26 does"]
fn the_driver_says_how_much_memory_it_offers() {
    let choice = Bench::new(|_| {}).gpu().choice;
    assert!((128 << 20..1 << 42).contains(&offered_bytes(choice).unwrap()));
}
