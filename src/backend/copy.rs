//! Copies between arrays, and to the host. The tape sees none of them.

use super::{Array, Input, Kernel, Map, dispatch};
use crate::error::Result;
use crate::tensor::{DType, Element, Scalar};
use crate::{program, with_element};

/// Stores `source`, broadcast and converted, in `target`. Nothing is recorded, and no version changes.
pub fn store(source: Input, target: &Array) -> Result<()> {
    let (source, compute) = match source {
        Input::Array(array) => (source, array.dtype().compute()),
        // Converted here, it needs no float64 on the device.
        Input::Scalar(value) if !target.dtype().is_float() => {
            (Input::Scalar(Scalar::Int(with_element!(target.dtype(), T => value.to::<T>().cast()))), DType::I64)
        }
        _ => (source, target.dtype().compute()),
    };
    dispatch(&Kernel::Map(Map::new(program!(|x| [x.into()]), compute)), &[source], &[Some(target)])
}

/// Zeros on the host, or an error where `vec!` would abort the process.
pub fn host_vec<T: Element>(length: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    ensure!(values.try_reserve_exact(length).is_ok(), "out of memory on the host: needs room for {length} values");
    values.resize(length, T::zeroed());
    Ok(values)
}
