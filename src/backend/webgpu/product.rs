//! How a product is shared between workgroups. See shaders/product.wgsl and shaders/tile.wgsl.

use super::Gpu;
use super::launch::{Launch, THREADS, VISIT};
use super::spec::ShaderSource;
use crate::backend::{Array, warning};
use crate::error::Result;
use crate::tensor::DType;

pub const SIDE: usize = 64;
/// With fewer tiles than this, the inner dim is cut into bands to fill the GPU.
const WANTED_GROUPS: usize = 128;
const LONGEST_BAND: usize = 8192;
/// From so many multiply-adds on, a product without tiles is slow enough to mention.
const NOTICEABLE: usize = 1 << 30;
/// The entry that has a thread for each result, and no tiles.
const UNTILED: &str = "multiply_plainly";

#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub source: ShaderSource,
    pub products: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// Whether each operand's inner dim runs along memory.
    pub along_inner: [bool; 2],
    pub output: &'a Array,
    /// Gives a launch what the source's `put` needs.
    pub result: &'a dyn Fn(&mut Launch),
}

/// One way to multiply.
pub struct Method {
    pub entry: &'static str,
    /// The rows and columns that a workgroup makes.
    pub tile: [usize; 2],
    pub shortest_band: usize,
}

impl Method {
    pub fn square(entry: &'static str, side: usize) -> Method {
        Method { entry, tile: [side; 2], shortest_band: 128 }
    }
}

impl Product<'_> {
    fn tiles(&self, [rows, columns]: [usize; 2]) -> usize {
        self.products * self.rows.div_ceil(rows) * self.columns.div_ceil(columns)
    }

    /// Whether tiles of twice the usual side would fill the GPU, and be more than half used.
    pub fn is_wide(&self) -> bool {
        self.rows.min(self.columns) > SIDE && self.tiles([2 * SIDE; 2]) >= WANTED_GROUPS
    }

    /// The way that serves every source. `operands` gives a launch what its `left` and `right` need.
    pub fn run(&self, gpu: &Gpu, operands: &dyn Fn(&mut Launch)) -> Result<()> {
        let (is_wide, number) = (self.is_wide(), self.output.dtype().compute());
        if number != DType::F32 && self.output.size().saturating_mul(self.depth) >= NOTICEABLE {
            warning::once("WebGPU's untiled product", || {
                format!("WebGPU multiplies {number} matrices without tiles, many times slower than float32 ones")
            });
        }
        let entry = if number == DType::F32 { "multiply" } else { UNTILED };
        let method = Method::square(entry, if is_wide { 2 * SIDE } else { SIDE });
        self.run_by(gpu, &method, &|launch| operands(launch.flag("IS_WIDE", is_wide)))
    }

    /// Whether it is a large batch of matrices so small that a tile for each would be nearly all waste.
    pub fn is_of_tiny_matrices(&self) -> bool {
        self.products >= WANTED_GROUPS && self.rows * self.columns <= SIDE && self.depth <= SIDE
    }

    pub fn run_untiled(&self, gpu: &Gpu, operands: &dyn Fn(&mut Launch)) -> Result<()> {
        self.run_by(gpu, &Method::square(UNTILED, SIDE), operands)
    }

    pub fn run_by(&self, gpu: &Gpu, method: &Method, operands: &dyn Fn(&mut Launch)) -> Result<()> {
        let Product { source, products, rows, depth, columns, along_inner, output, result } = *self;
        let (number, groups) = (output.dtype().compute(), self.tiles(method.tile));
        let band_length = depth.div_ceil(WANTED_GROUPS.div_ceil(groups));
        let band_length = band_length.clamp(method.shortest_band, LONGEST_BAND).next_multiple_of(16);
        let bands = depth.div_ceil(band_length).max(1);
        let partials =
            (bands > 1).then(|| Array::empty(&[bands, output.size()], number, output.device())).transpose()?;
        let launch = |entry| {
            let mut launch = Launch::new(gpu, source, entry, number);
            result(launch.write("out", output).write("partials", partials.as_ref()));
            launch.count("products", products).count("rows", rows).count("depth", depth).count("columns", columns);
            launch.count("bands", bands).count("band_length", band_length);
            launch
        };
        let (mut multiply, length, [down, across]) = (launch(method.entry), band_length.min(depth), method.tile);
        operands(multiply.flag("LEFT_ALONG_INNER", along_inner[0]).flag("RIGHT_ALONG_INNER", along_inner[1]));
        if method.entry != UNTILED {
            // Most of a large tile's reads come from the cache.
            let work = down * across * (length + VISIT) + (down + across) * length * VISIT / 4;
            multiply.work(work / THREADS).run_groups(bands * groups)?;
        } else {
            multiply.work(2 * VISIT * length).run_each(bands * output.size())?;
        }
        if bands > 1 { launch("add_bands").work(bands * VISIT).run_each(output.size()) } else { Ok(()) }
    }
}
