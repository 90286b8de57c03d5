//! What Map and Reduce share: a program bound to its operands, and the kernel that is generated for it.

use super::compiler::{Define, KernelSource, source, type_name};
use super::walk::{Placement, StridedLoop, is_packed, place};
use super::{Arguments, Function, Gpu};
use crate::backend::{Array, Input, Map};
use crate::error::Result;
use crate::expr::Program;
use crate::tensor::{DType, Layout, Scalar};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::hash::{Hash, Hasher};

static NODES: KernelSource = source!("nodes.cuh");

/// How an array's neighbours lie along the innermost dim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InnerLayout {
    Packed,
    Broadcast,
    Strided,
}

/// The tracks of a launch: the outputs, then the array inputs, then the positions if the program reads them.
pub fn placements<'a>(
    outputs: &[&'a Array],
    inputs: &[Input<'a>],
    positions: Option<&'a Layout>,
) -> SmallVec<[Placement<'a>; 8]> {
    let arrays = outputs.iter().copied().chain(inputs.iter().filter_map(Input::as_array));
    arrays.map(place).chain(positions.map(|layout| (0, DType::I64, layout))).collect()
}

/// The inner layout of each track, for runs of `width` along `walk` that may start anywhere along `outer`.
pub fn inner_layouts(
    walk: &StridedLoop,
    width: usize,
    outer: Option<&StridedLoop>,
) -> SmallVec<[(DType, InnerLayout); 8]> {
    let inner_layout = |index: usize| match &walk.tracks[index] {
        _ if width == 1 => InnerLayout::Strided,
        track if track.inner_stride() == 0 => InnerLayout::Broadcast,
        track if is_packed(track, width, outer.map_or(&[], |outer| outer.tracks[index].strides())) => {
            InnerLayout::Packed
        }
        _ => InnerLayout::Strided,
    };
    (0..walk.tracks.len()).map(|index| (walk.tracks[index].dtype, inner_layout(index))).collect()
}

/// kernels/operands.cuh's `Uniforms`, in words of 64 bits.
pub type Uniforms = SmallVec<[u64; 20]>;

pub fn uniforms(gpu: &Gpu, map: &Map, inputs: &[Input]) -> Uniforms {
    let key = map.stream.map_or([0, 0], |stream| gpu.key(stream));
    let fault = if map.compute == DType::I64 && map.program.divides() { gpu.fault() } else { 0 };
    let bits = |scalar: Scalar| bytemuck::cast(scalar.words(map.compute));
    let scalars = (0..inputs.len().max(1)).map(|index| match inputs.get(index) {
        Some(Input::Scalar(scalar)) => bits(*scalar),
        _ => 0,
    });
    key.into_iter().chain([fault]).chain(scalars).collect()
}

/// kernels/operands.cuh's `Addresses`.
pub fn push_addresses(arguments: &mut Arguments, walk: &StridedLoop) {
    walk.tracks.iter().for_each(|track| arguments.push(track.address as u64));
}

/// Programs are interned, so one is known by its address.
#[derive(Clone, Copy, Eq)]
struct Interned(&'static Program);

impl PartialEq for Interned {
    fn eq(&self, other: &Interned) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Hash for Interned {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

/// All that a generated kernel is compiled for. Sizes, strides and scalars are not: they come with each launch.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Variant {
    program: Interned,
    compute: DType,
    is_array: SmallVec<[bool; 16]>,
    tracks: SmallVec<[(DType, InnerLayout); 8]>,
    pub defines: SmallVec<[(&'static str, Define); 8]>,
}

#[derive(Default)]
struct Compiled(RefCell<FxHashMap<&'static str, FxHashMap<Variant, Function>>>);

impl Variant {
    pub fn new(
        map: &Map,
        inputs: &[Input],
        tracks: SmallVec<[(DType, InnerLayout); 8]>,
        defines: &[(&'static str, Define)],
    ) -> Variant {
        let is_array = inputs.iter().map(|input| input.as_array().is_some()).collect();
        Variant { program: Interned(map.program), compute: map.compute, is_array, tracks, defines: defines.into() }
    }

    pub fn function(&self, gpu: &Gpu, kernel: &KernelSource, entry: &'static str) -> Result<Function> {
        let compiled = gpu.state(|| Ok(Compiled::default()))?;
        if let Some(&function) = compiled.0.borrow().get(entry).and_then(|variants| variants.get(self)) {
            return Ok(function);
        }
        let function = gpu.load(self.text(kernel), entry)?;
        compiled.0.borrow_mut().entry(entry).or_default().insert(self.clone(), function);
        Ok(function)
    }

    /// The whole source: the nodes' functions, what kernels/operands.cuh needs defined, then `kernel`.
    pub fn text(&self, kernel: &KernelSource) -> String {
        let program = self.program.0;
        let array_inputs = self.is_array.iter().filter(|&&is_array| is_array).count();
        let arrays = self.tracks.len() - usize::from(program.reads_position);
        let array = |operand: usize, track: usize| {
            let (dtype, inner_layout) = self.tracks[track];
            format!(" ARRAY({operand}, {track}, {}, {})", type_name(dtype), format!("{inner_layout:?}").to_uppercase())
        };
        let outputs: String = (0..arrays - array_inputs).map(|output| array(output, output)).collect();
        let mut tracks = arrays - array_inputs..;
        let input = |(input, &is_array): (usize, &bool)| match is_array.then(|| tracks.next()).flatten() {
            Some(track) => array(input, track),
            None => format!(" SCALAR({input})"),
        };
        let inputs: String = self.is_array.iter().enumerate().map(input).collect();
        let lines = [
            format!("typedef {} C;", type_name(self.compute)),
            format!("#define TRACKS {}", self.tracks.len()),
            format!("#define POSITION {}", if program.reads_position { arrays as isize } else { -1 }),
            format!("#define INPUT_COUNT {}", self.is_array.len().max(1)),
            format!("#define OUTPUT_COUNT {}", program.outputs.len()),
            format!("#define INPUTS(ARRAY, SCALAR){inputs}"),
            format!("#define OUTPUTS(ARRAY){outputs}"),
            program.to_cuda(),
        ];
        NODES.with(&self.defines) + &lines.join("\n") + kernel.text
    }
}
