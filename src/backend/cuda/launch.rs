//! A kernel's grid and arguments.

use super::Gpu;
use super::driver::check;
use crate::backend::Array;
use crate::error::Result;
use cudarc::driver::sys;
use smallvec::SmallVec;
use std::ffi::c_void;
use std::ptr;

/// A compiled kernel, good for the life of the [`Gpu`] that gave it.
#[derive(Clone, Copy)]
pub struct Function(pub(super) sys::CUfunction);

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// At most 2^31 - 1 along x, and 65,535 along y and z.
    pub blocks: [usize; 3],
    pub threads: [usize; 3],
    /// Dynamic shared memory, at most 48 KiB.
    pub shared_bytes: usize,
}

impl Grid {
    pub const THREADS: usize = 256;
    const MOST_BLOCKS: usize = i32::MAX as usize;

    pub fn new(blocks: usize, threads: usize) -> Grid {
        Grid { blocks: [blocks, 1, 1], threads: [threads, 1, 1], shared_bytes: 0 }
    }

    /// For a kernel that visits `count` things with `FOR_GRID`.
    pub fn covering(count: usize) -> Grid {
        Grid::new(count.div_ceil(Self::THREADS).min(Self::MOST_BLOCKS), Self::THREADS)
    }
}

/// A kernel's arguments, laid out as C would.
#[derive(Default)]
pub struct Arguments(SmallVec<[u8; 512]>);

impl Arguments {
    /// What every driver takes.
    pub const MOST_BYTES: usize = 4096;

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn push(&mut self, argument: impl Argument) {
        argument.append_to(self);
    }

    fn append(&mut self, bytes: &[u8]) {
        self.0.resize(self.0.len().next_multiple_of(bytes.len()), 0);
        self.0.extend_from_slice(bytes);
    }
}

/// A value whose Rust type says which C type the kernel must declare.
pub trait Argument {
    fn append_to(&self, arguments: &mut Arguments);
}

macro_rules! arguments_as {
    ($($(#[$doc:meta])* $type:ty => |$value:ident| $number:expr;)+) => {$(
        $(#[$doc])*
        impl Argument for $type {
            fn append_to(&self, arguments: &mut Arguments) {
                let $value = self;
                arguments.append(&$number.to_ne_bytes());
            }
        }
    )+};
}

arguments_as! {
    i32 => |value| value;
    u32 => |value| value;
    i64 => |value| value;
    u64 => |value| value;
    f32 => |value| value;
    f64 => |value| value;
    /// An `i64`.
    usize => |value| (*value as i64);
    /// An `i64`.
    isize => |value| (*value as i64);
    /// An `i32`.
    bool => |value| i32::from(*value);
    /// A pointer to its first element.
    Array => |array| address(array);
    /// A pointer, which is null for `None`.
    Option<&Array> => |array| array.map_or(0, address);
}

impl<T: Argument + ?Sized> Argument for &T {
    fn append_to(&self, arguments: &mut Arguments) {
        (**self).append_to(arguments);
    }
}

/// The fields of a struct, or the elements of an array inside one. There must be no padding at the struct's ends.
impl<T: Argument> Argument for [T] {
    fn append_to(&self, arguments: &mut Arguments) {
        self.iter().for_each(|item| item.append_to(arguments));
    }
}

impl<T: Argument, const N: usize> Argument for [T; N] {
    fn append_to(&self, arguments: &mut Arguments) {
        self[..].append_to(arguments);
    }
}

/// The device address of an array's first element. A storage starts at a multiple of 256; a view may not.
pub fn address(array: &Array) -> u64 {
    (array.storage().buffer().address + array.layout().offset * array.dtype().bytes()) as u64
}

impl Gpu {
    /// Queues a kernel on this GPU's stream. A grid with no blocks does nothing.
    pub fn launch(&self, function: Function, grid: Grid, values: &[&dyn Argument]) -> Result<()> {
        let mut arguments = Arguments::default();
        arguments.push(values);
        self.launch_with(function, grid, &arguments)
    }

    pub fn launch_with(&self, function: Function, grid: Grid, arguments: &Arguments) -> Result<()> {
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        let fits = grid.blocks[0] <= Grid::MOST_BLOCKS && grid.blocks[1].max(grid.blocks[2]) <= u16::MAX.into();
        ensure!(fits, "the tensor is too large for a GPU kernel: it needs a grid of {:?} blocks", grid.blocks);
        let ([x, y, z], [width, height, depth]) = (grid.blocks.map(|n| n as u32), grid.threads.map(|n| n as u32));
        let length = arguments.bytes();
        ensure!(length <= Arguments::MOST_BYTES, "a GPU kernel cannot take this many operands with this many dims");
        // cuda.h's CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and CU_LAUNCH_PARAM_END.
        let [buffer, size, end] = [1, 2, 0].map(ptr::without_provenance::<c_void>);
        let mut extra = [buffer, arguments.0.as_ptr().cast(), size, (&raw const length).cast(), end];
        let (shared, extra) = (grid.shared_bytes as u32, extra.as_mut_ptr().cast());
        // SAFETY: the driver copies the arguments before it returns. Arrays that they point at go back to a pool
        // that only this stream draws on, so later work cannot reach their memory before this kernel is done.
        check(unsafe {
            sys::cuLaunchKernel(
                function.0,
                x,
                y,
                z,
                width,
                height,
                depth,
                shared,
                self.stream(),
                ptr::null_mut(),
                extra,
            )
        })
    }
}
