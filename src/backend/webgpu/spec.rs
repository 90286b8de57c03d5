//! What a shader is generated from. Launches with equal specs share a pipeline.

use crate::expr::Program;
use crate::tensor::DType;
use smallvec::SmallVec;
use std::fmt;

/// Files in shaders/, known by their names.
#[derive(Clone, Copy, Eq)]
pub struct ShaderSource {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! source {
    ($($file:literal),+) => {
        $crate::backend::webgpu::spec::ShaderSource {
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
    /// Reading, through a binding whose elements are four of the array's.
    ReadFours,
    Write,
    /// Atomic addition, to float32, int32 or int64.
    Add,
}

impl Access {
    pub fn writes(self) -> bool {
        self >= Access::Write
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Declaration {
    Flag(&'static str, bool),
    Constant(&'static str, usize),
    /// `Operand`, `LeftMatrix`, `RightMatrix` and `SumMatrix`, for cooperative matrices with a side of `UNIT`.
    Matrices {
        operands: DType,
        side: usize,
    },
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
