//! Runs a kernel that a device lacks: its operands go to the CPU, and its results come back.

use crate::backend::{Array, Backend, Buffer, Device, Input, Kernel, Output, Storage};
use crate::error::Result;
use crate::tensor::Layout;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

/// Copies to and from any part of a buffer. Offsets are in bytes.
pub trait Memory {
    fn read(&self, buffer: Buffer, offset: usize, into: &mut [u8]) -> Result<()>;
    fn write(&self, buffer: Buffer, offset: usize, bytes: &[u8]) -> Result<()>;
}

/// A built-in back end writes a buffer only from its start.
impl Memory for &dyn Backend {
    fn read(&self, buffer: Buffer, offset: usize, into: &mut [u8]) -> Result<()> {
        self.download(buffer, offset, into)
    }

    fn write(&self, buffer: Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        ensure!(offset == 0, "internal error in Weft: a result from the host must start its storage");
        self.upload(bytes, buffer)
    }
}

/// The CPU's copy of the part of a buffer that a launch touches. Operands that share a buffer share this too,
/// so outputs that interleave do not overwrite each other on the way back.
struct HostCopy {
    storage: Rc<Storage>,
    start: usize,
}

impl HostCopy {
    /// `range` counts from the start of the device's buffer.
    fn with_bytes<R>(&self, range: Range<usize>, work: impl FnOnce(&mut [u8]) -> R) -> R {
        let Buffer { address, bytes } = self.storage.buffer();
        // SAFETY: a CPU buffer is initialised memory at its address. This one is ours alone, and no kernel is running.
        let all = unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes) };
        work(&mut all[range.start - self.start..range.end - self.start])
    }
}

fn buffer_of(array: &Array) -> Buffer {
    array.storage().buffer()
}

fn byte_span(array: &Array) -> Range<usize> {
    let (span, bytes) = (array.layout().span(), array.dtype().bytes());
    span.start * bytes..span.end * bytes
}

pub fn run_on_cpu(memory: &impl Memory, kernel: &Kernel, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let cpu = Device::cpu();
    let read = || inputs.iter().filter_map(Input::as_array).filter(|x| x.size() > 0);
    let written = || outputs.iter().copied().flatten().filter(|x| x.size() > 0);

    let mut spans: HashMap<usize, Range<usize>> = HashMap::new();
    for array in read().chain(written()) {
        let Range { start, end } = byte_span(array);
        let span = spans.entry(buffer_of(array).address).or_insert(start..end);
        *span = span.start.min(start)..span.end.max(end);
    }
    let mut copies = HashMap::new();
    for (address, span) in spans {
        // Elements of every dtype stay aligned.
        let start = span.start - span.start % 8;
        copies.insert(address, HostCopy { storage: Rc::new(Storage::new(&cpu, span.end - start)?), start });
    }
    let copy_of = |array: &Array| &copies[&buffer_of(array).address];

    // An output comes back as one range, so what lies in its gaps must make the round trip.
    let kept = written().filter(|output| kernel.updates_outputs() || !output.layout().is_dense());
    for array in read().chain(kept) {
        let span = byte_span(array);
        copy_of(array).with_bytes(span.clone(), |into| memory.read(buffer_of(array), span.start, into))?;
    }

    let twin = |array: Option<&Array>| {
        let on_cpu = |array: &Array| {
            if array.size() == 0 {
                return Array::empty(array.shape(), array.dtype(), &cpu);
            }
            let HostCopy { storage, start } = copy_of(array);
            let offset = array.layout().offset - start / array.dtype().bytes();
            Ok(Array::over(storage.clone(), Layout { offset, ..array.layout().clone() }, array.dtype()))
        };
        array.map(on_cpu).transpose()
    };
    let input_twins = inputs.iter().map(|input| twin(input.as_array())).collect::<Result<Vec<_>>>()?;
    let output_twins = outputs.iter().copied().map(twin).collect::<Result<Vec<_>>>()?;
    let cpu_inputs: Vec<_> =
        inputs.iter().zip(&input_twins).map(|(input, twin)| twin.as_ref().map_or(*input, Input::Array)).collect();
    cpu.backend().run(kernel, &cpu_inputs, &output_twins.iter().map(Option::as_ref).collect::<Vec<_>>())?;

    written().try_for_each(|array| {
        let span = byte_span(array);
        copy_of(array).with_bytes(span.clone(), |bytes| memory.write(buffer_of(array), span.start, bytes))
    })
}
