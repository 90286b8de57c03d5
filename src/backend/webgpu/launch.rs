//! Describes one dispatch. What the shader is generated from goes in its [`ShaderSpec`]; sizes, strides and scalars are parameters.

use super::gpu::{BoundBuffers, Gpu, WINDOW_BYTES};
use super::memory::FAULT;
use crate::backend::cpu::walk::StridedLoop;
use crate::backend::{Array, Stream};
use crate::error::Result;
use crate::expr::Program;
use crate::tensor::{DType, Layout};
use smallvec::SmallVec;
use std::fmt;

pub const THREADS: usize = 256;
/// The rows of `p.table`, which leave a quarter of the window for the other parameters.
pub const TABLE_ROWS: usize = WINDOW_BYTES * 3 / 4 / 16;

/// Files in shaders/, known by their names.
#[derive(Clone, Copy, Eq)]
pub struct ShaderSource {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! source {
    ($($file:literal),+) => {
        $crate::backend::webgpu::launch::ShaderSource {
            name: concat!($($file),+),
            text: concat!($(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $file))),+),
        }
    };
}
pub(super) use source;

impl PartialEq for ShaderSource {
    fn eq(&self, other: &ShaderSource) -> bool {
        self.name == other.name
    }
}

impl std::hash::Hash for ShaderSource {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// A word, perhaps with a number after it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name(&'static str, Option<usize>);

impl From<&'static str> for Name {
    fn from(word: &'static str) -> Name {
        Name(word, None)
    }
}

impl From<(&'static str, usize)> for Name {
    fn from((word, number): (&'static str, usize)) -> Name {
        Name(word, Some(number))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0).and(self.1.map_or(Ok(()), |number| number.fmt(f)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Access {
    Read,
    Write,
    /// Atomic addition, to float32, int32 or int64.
    Add,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Declaration {
    Flag(&'static str, bool),
    Constant(&'static str, usize),
    /// A field of `p`: its name, in two parts, and its type.
    Parameter(Name, &'static str, &'static str),
    /// An absent array reads as 0 and ignores writes. Indices are seen as `Int`, and all else as `Number`.
    Array {
        name: Name,
        binding: Option<usize>,
        holds_indices: bool,
    },
    /// A function from a step to each track's offset.
    StridedLoop {
        name: &'static str,
        tracks: usize,
    },
    /// `evaluate`, with the track of each input that is an array, and that of the position.
    Program {
        program: &'static Program,
        tracks: SmallVec<[Option<u8>; 16]>,
        position: usize,
    },
    /// `store_results`, which writes this many outputs.
    Results(usize),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ShaderSpec {
    pub source: ShaderSource,
    pub entry: &'static str,
    /// What `Number` stands for.
    pub number: DType,
    /// Whether the entry takes a workgroup and a thread, rather than one item.
    pub is_cooperative: bool,
    pub parts: Vec<Declaration>,
    /// WebGPU forbids binding a written buffer twice, so arrays that share one share its binding.
    pub bindings: SmallVec<[(DType, Access); 8]>,
    pub fault_binding: Option<usize>,
}

pub struct Launch<'a> {
    gpu: &'a Gpu,
    spec: ShaderSpec,
    buffers: BoundBuffers,
    words: Vec<u32>,
    table: Vec<u32>,
    /// The largest count that it was given.
    largest: usize,
}

impl<'a> Launch<'a> {
    pub fn new(gpu: &'a Gpu, source: ShaderSource, entry: &'static str, number: DType) -> Self {
        let (parts, bindings) = (Vec::with_capacity(48), SmallVec::new());
        let spec = ShaderSpec { source, entry, number, is_cooperative: false, parts, bindings, fault_binding: None };
        Launch { gpu, spec, buffers: BoundBuffers::new(), words: Vec::with_capacity(96), table: Vec::new(), largest: 0 }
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
        let binding = self.buffers.iter().position(|&known| known == address).unwrap_or_else(|| {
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

    /// Calls the entry with each number below `items`.
    pub fn run_each(&mut self, items: usize) -> Result<()> {
        self.count("items", items).dispatch(items.div_ceil(THREADS))
    }

    /// Calls the entry with each workgroup's number, and each thread's in that.
    pub fn run_groups(&mut self, groups: usize) -> Result<()> {
        self.spec.is_cooperative = true;
        self.dispatch(groups)
    }

    fn dispatch(&mut self, groups: usize) -> Result<()> {
        if groups == 0 {
            return Ok(());
        }
        if self.gpu.choice.is_software() {
            self.may_fail();
        }
        let height = groups.div_ceil(self.gpu.choice.limits.max_compute_workgroups_per_dimension.min(65_535) as usize);
        let width = groups.div_ceil(height);
        self.count("workgroups", groups).count("grid_width", width).count("zero", 0);
        ensure!(
            self.largest <= i32::MAX as usize,
            "WebGPU can count up to 2^31 - 1 elements in a kernel, got {}",
            self.largest
        );
        self.words.resize(self.words.len().next_multiple_of(4), 0);
        let fits = self.table.len() <= 4 * TABLE_ROWS && self.words.len() + 4 * TABLE_ROWS <= WINDOW_BYTES / 4;
        ensure!(fits, "a WebGPU kernel cannot take this many operands with this many dims");
        self.words.append(&mut self.table);
        self.gpu.dispatch(&self.spec, &self.buffers, &self.words, [width as u32, height as u32])
    }
}

/// A loop over `shape`, in `order`, whose offsets count from each array's own offset.
pub fn walk_of<'a>(shape: &[usize], order: &[usize], layouts: impl IntoIterator<Item = &'a Layout>) -> StridedLoop {
    let placements: SmallVec<[_; 8]> = layouts.into_iter().map(|layout| (0, DType::U8, layout)).collect();
    StridedLoop::new(shape, order, &placements)
}
