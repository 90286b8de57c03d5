//! Describes one dispatch. What the shader is generated from goes in its [`ShaderSpec`]; sizes, strides and scalars are parameters.

use super::gpu::{BoundBuffers, Gpu, WINDOW_BYTES};
use super::memory::FAULT;
use super::spec::{Access, Declaration, Name, ShaderSource, ShaderSpec};
use crate::backend::cpu::walk::StridedLoop;
use crate::backend::{Array, Stream};
use crate::error::Result;
use crate::tensor::{DType, Layout};
use smallvec::SmallVec;
use std::ops::Range;

pub const THREADS: usize = 256;
/// The rows of `p.table`, which leave a quarter of the window for the other parameters.
pub const TABLE_ROWS: usize = WINDOW_BYTES * 3 / 4 / 16;
/// Work is counted in multiply-adds. Bringing an element from memory takes about as long as this many.
pub const VISIT: usize = 64;

pub struct Launch<'a> {
    gpu: &'a Gpu,
    spec: ShaderSpec,
    buffers: BoundBuffers,
    words: Vec<u32>,
    table: Vec<u32>,
    /// The largest count that it was given.
    largest: usize,
    thread_work: usize,
}

impl<'a> Launch<'a> {
    pub fn new(gpu: &'a Gpu, source: ShaderSource, entry: &'static str, number: DType) -> Self {
        let (parts, bindings) = (Vec::with_capacity(48), SmallVec::new());
        let spec = ShaderSpec { source, entry, number, is_cooperative: false, parts, bindings, fault_binding: None };
        let (buffers, words) = (BoundBuffers::new(), Vec::with_capacity(96));
        Launch { gpu, spec, buffers, words, table: Vec::new(), largest: 0, thread_work: 4 * VISIT }
    }

    pub fn part(&mut self, part: Declaration) -> &mut Self {
        self.spec.parts.push(part);
        self
    }

    pub fn flag(&mut self, name: &'static str, holds: bool) -> &mut Self {
        self.part(Declaration::Flag(name, holds))
    }

    pub fn constant(&mut self, name: &'static str, value: usize) -> &mut Self {
        self.part(Declaration::Constant(name, value))
    }

    /// One, two or four words, each aligned as WGSL aligns it.
    fn parameter(&mut self, name: Name, suffix: &'static str, kind: &'static str, words: &[u32]) -> &mut Self {
        self.words.resize(self.words.len().next_multiple_of(words.len()), 0);
        self.words.extend_from_slice(words);
        self.part(Declaration::Parameter(name, suffix, kind))
    }

    pub fn words(&mut self, name: impl Into<Name>, words: &[u32]) -> &mut Self {
        self.parameter(name.into(), "", ["u32", "vec2u", "vec4u"][words.len() / 2], words)
    }

    pub fn count(&mut self, name: &'static str, count: usize) -> &mut Self {
        self.counts(name, [count])
    }

    pub fn counts<const N: usize>(&mut self, name: &'static str, counts: [usize; N]) -> &mut Self {
        self.largest = counts.into_iter().fold(self.largest, usize::max);
        self.words(name, &counts.map(|count| count as u32))
    }

    pub fn real(&mut self, name: &'static str, value: f64) -> &mut Self {
        self.parameter(name.into(), "", "f32", &[(value as f32).to_bits()])
    }

    pub fn key(&mut self, stream: Option<Stream>) -> &mut Self {
        self.words("key", &stream.map_or([0; 2], |stream| stream.0))
    }

    /// Up to four strides. Sums of offsets wrap, so a negative one works as an unsigned word.
    pub fn strides(&mut self, name: &'static str, array: Option<&Array>) -> &mut Self {
        let stride = |dim| array.and_then(|array| array.strides().get(dim)).map_or(0, |&stride| stride as u32);
        self.parameter(name.into(), "_strides", "vec4u", &[0, 1, 2, 3].map(stride))
    }

    fn bind(&mut self, address: usize, dtype: DType, access: Access) -> usize {
        let is_in_fours = |access: Access| access == Access::ReadFours;
        let serves = |(&known, binding): (&usize, &(DType, Access))| {
            known == address && is_in_fours(binding.1) == is_in_fours(access)
        };
        let binding = self.buffers.iter().zip(&self.spec.bindings).position(serves).unwrap_or_else(|| {
            self.buffers.push(address);
            self.spec.bindings.push((dtype, access));
            self.buffers.len() - 1
        });
        let known = &mut self.spec.bindings[binding].1;
        *known = access.max(*known);
        binding
    }

    fn operand(&mut self, name: Name, array: Option<&Array>, access: Access, holds_indices: bool) -> &mut Self {
        let binding = array.map(|array| self.bind(array.storage().buffer().address, array.dtype(), access));
        self.parameter(name, "_offset", "u32", &[array.map_or(0, |array| array.layout().offset as u32)]);
        self.part(Declaration::Array { name, binding, holds_indices })
    }

    pub fn array<'b>(
        &mut self,
        name: impl Into<Name>,
        array: impl Into<Option<&'b Array>>,
        access: Access,
    ) -> &mut Self {
        self.operand(name.into(), array.into(), access, false)
    }

    pub fn read<'b>(&mut self, name: impl Into<Name>, array: impl Into<Option<&'b Array>>) -> &mut Self {
        self.array(name, array, Access::Read)
    }

    /// For a shader that calls `name_four` along `dim`, from multiples of 4. That is one load where the layout allows.
    /// The arrays that the launch writes must have been given already.
    pub fn read_fours(&mut self, name: &'static str, array: &Array, dim: usize) -> &mut Self {
        let mut bound = self.buffers.iter().zip(&self.spec.bindings);
        let is_written = bound.any(|(&known, binding)| known == array.storage().buffer().address && binding.1.writes());
        self.array(name, array, if lies_in_fours(array, dim) && !is_written { Access::ReadFours } else { Access::Read })
    }

    pub fn write<'b>(&mut self, name: impl Into<Name>, array: impl Into<Option<&'b Array>>) -> &mut Self {
        self.array(name, array, Access::Write)
    }

    pub fn indices<'b>(
        &mut self,
        name: &'static str,
        array: impl Into<Option<&'b Array>>,
        access: Access,
    ) -> &mut Self {
        self.operand(name.into(), array.into(), access, true)
    }

    /// Lets the shader `report`.
    pub fn may_fail(&mut self) -> &mut Self {
        self.spec.fault_binding = Some(self.bind(FAULT, DType::I32, Access::Add));
        self
    }

    /// The outermost dim's strides are parameters, and each other dim has rows of the table: its size, then strides.
    pub fn walk(&mut self, name: &'static str, walk: &StridedLoop) -> &mut Self {
        let first = self.table.len() / 4;
        for (dim, &size) in walk.shape().iter().enumerate().skip(1).rev() {
            // An empty loop reads nothing, but its offsets are still computed, which divides by the size.
            self.table.push(size.max(1) as u32);
            self.table.extend(walk.tracks.iter().map(|track| track.strides()[dim] as u32));
            self.table.resize(self.table.len().next_multiple_of(4), 0);
        }
        self.largest = self.largest.max(walk.size());
        self.parameter(name.into(), "_rows", "vec2u", &[first as u32, self.table.len() as u32 / 4]);
        for (index, track) in walk.tracks.iter().enumerate() {
            self.parameter((name, index).into(), "_stride", "u32", &[track.strides()[0] as u32]);
        }
        self.part(Declaration::StridedLoop { name, tracks: walk.tracks.len() })
    }

    /// The most that one thread does, if that is more than a few visits. It bounds how long a submission takes.
    pub fn work(&mut self, thread_work: usize) -> &mut Self {
        self.thread_work = self.thread_work.max(thread_work);
        self
    }

    /// Calls the entry with each number below `items`.
    pub fn run_each(&mut self, items: usize) -> Result<()> {
        self.count("items", items).dispatch(items.div_ceil(THREADS))
    }

    /// Calls the entry with each workgroup's number, and each thread's in that.
    pub fn run_groups(&mut self, groups: usize) -> Result<()> {
        self.spec.is_cooperative = true;
        self.dispatch(groups)
    }

    /// Calls the entry once, in the submission that is being gathered.
    pub fn enqueue_one(&mut self) -> Result<()> {
        let slice_at = self.count("items", 1).seal(1)?;
        self.enqueue(slice_at, 0..1)
    }

    /// Workgroups do not wait for each other, so more of them than a submission may have can go in several.
    fn dispatch(&mut self, groups: usize) -> Result<()> {
        if groups == 0 {
            return Ok(());
        }
        let (slice_at, group_work) = (self.seal(groups)?, self.thread_work.saturating_mul(THREADS));
        let at_once = (self.gpu.choice.most_work / group_work).max(1);
        for first in (0..groups).step_by(at_once) {
            let slice = first..groups.min(first + at_once);
            self.gpu.make_room(slice.len() * group_work)?;
            self.enqueue(slice_at, slice)?;
        }
        self.gpu.submit_if_due()
    }

    /// Adds the last parameters. Gives the place among the words of those that say which workgroups run.
    fn seal(&mut self, groups: usize) -> Result<usize> {
        if self.gpu.choice.is_software() {
            self.may_fail();
        }
        let slice_at = self.count("zero", 0).words.len();
        self.count("first_group", 0).count("end_group", groups).count("grid_width", 0);
        ensure!(
            self.largest <= i32::MAX as usize,
            "WebGPU can count up to 2^31 - 1 elements in a kernel, got {}",
            self.largest
        );
        self.words.resize(self.words.len().next_multiple_of(4), 0);
        let fits = self.table.len() <= 4 * TABLE_ROWS && self.words.len() + 4 * TABLE_ROWS <= WINDOW_BYTES / 4;
        ensure!(fits, "a WebGPU kernel cannot take this many operands with this many dims");
        self.words.append(&mut self.table);
        Ok(slice_at)
    }

    fn enqueue(&mut self, slice_at: usize, slice: Range<usize>) -> Result<()> {
        let longest_side = self.gpu.choice.limits.max_compute_workgroups_per_dimension.min(65_535) as usize;
        let height = slice.len().div_ceil(longest_side);
        let width = slice.len().div_ceil(height);
        self.words[slice_at..][..3].copy_from_slice(&[slice.start, slice.end, width].map(|count| count as u32));
        self.gpu.enqueue(&self.spec, &self.buffers, &self.words, [width as u32, height as u32])
    }
}

/// Whether each line of floats along `dim` is dense, and starts at a multiple of 4. A buffer's size is one too, so a
/// four that overhangs its line still lies inside.
pub fn lies_in_fours(array: &Array, dim: usize) -> bool {
    let Layout { shape, strides, offset } = array.layout();
    let suits =
        |other: usize| if other == dim { strides[dim] == 1 } else { shape[other] == 1 || strides[other] % 4 == 0 };
    array.dtype().compute() == DType::F32 && offset.is_multiple_of(4) && (0..shape.len()).all(suits)
}

/// A loop over `shape`, in `order`, whose offsets count from each array's own offset.
pub fn walk_of<'a>(shape: &[usize], order: &[usize], layouts: impl IntoIterator<Item = &'a Layout>) -> StridedLoop {
    let placements: SmallVec<[_; 8]> = layouts.into_iter().map(|layout| (0, DType::U8, layout)).collect();
    StridedLoop::new(shape, order, &placements)
}
