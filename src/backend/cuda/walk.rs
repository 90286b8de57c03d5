//! Hands a [`StridedLoop`] to a kernel (kernels/walk.cuh), and decides which arrays can be read 16 bytes at a time.

use super::{Argument, Arguments};
use crate::backend::cpu::walk::Strided;
pub use crate::backend::cpu::walk::{Placement, StridedLoop, place};

const PACK_BYTES: usize = 16;
/// More elements than this in a thread would only cost registers.
const WIDEST_PACK: usize = 8;

impl Argument for StridedLoop {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.push(self.shape());
        self.tracks.iter().for_each(|track| arguments.push(track.strides()));
    }
}

/// The type that counts up to `size`, with room for a loop to step past it.
pub fn index_type(size: usize) -> &'static str {
    if size <= i32::MAX as usize { "u32" } else { "u64" }
}

/// How many neighbours a thread should take, so that the widest elements among `tracks` make one pack.
pub fn pack_width<'a>(tracks: impl IntoIterator<Item = &'a Strided>) -> usize {
    let widest = tracks.into_iter().filter(|track| track.inner_stride() == 1).map(|track| track.dtype.bytes()).max();
    widest.map_or(1, |bytes| (PACK_BYTES / bytes).min(WIDEST_PACK))
}

/// Whether each run of `width` lies side by side at an aligned address, also after any number of `other_strides`.
pub fn is_packed(track: &Strided, width: usize, other_strides: &[isize]) -> bool {
    let outer = &track.strides()[..track.strides().len() - 1];
    track.inner_stride() == 1
        && track.address.is_multiple_of((width * track.dtype.bytes()).min(PACK_BYTES))
        && outer.iter().chain(other_strides).all(|stride| stride.unsigned_abs().is_multiple_of(width))
}
