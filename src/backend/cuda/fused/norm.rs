//! The norms. Statistics along a row take one launch. Those down columns take one for the sums of each band of rows,
//! one to add the bands, and one to apply the result.

use super::{Module, WARP, last_size, row_grid, wanted};
use crate::backend::cuda::{Argument, Arguments, Gpu, Grid, KernelSource, source};
use crate::backend::{Array, Input, Norm, Output};
use crate::error::Result;
use crate::tensor::DType;

pub static SOURCE: KernelSource = source!("fused/rows.cuh", "fused/norm.cu");

const COLUMN_THREADS: usize = 256;
/// Enough to fill any GPU. Asking the GPU instead would make the order of sums differ between models.
const BLOCKS_WANTED: usize = 1024;
/// Fewer rows for a thread would not repay its block's reduction, and more would strain a float32 sum.
const THREAD_ROWS: [usize; 2] = [8, 512];

pub fn forward(gpu: &Gpu, norm: Norm, eps: f32, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (x, weight, bias) = (inputs[0].array(), inputs[1].as_array(), inputs[2].as_array());
    let [y, means, inverse_stds] = [0, 1, 2].map(|index| wanted(outputs, index));
    let module = Module::packed(gpu, &SOURCE, x, &[weight, bias, Some(y)]);
    if is_by_row(norm) {
        let arrays = [Some(x), weight, bias, Some(y), Some(means), Some(inverse_stds)];
        return module.on_rows("layer_norm", x, &arrays, &[&(norm == Norm::Layer), &eps]);
    }
    let columns = Columns::new(norm, x, module.pack);
    let (bands, rests, variances) = (columns.band_sums(x)?, like(means)?, outputs.get(3).copied().flatten());
    module.launch("band_moments", columns.band_grid, &[x, &bands, &columns])?;
    let arguments: &[&dyn Argument] = &[&[x, &bands, means, &rests, inverse_stds], &variances, &columns, &eps];
    module.launch("group_statistics", columns.group_grid(), arguments)?;
    module.launch("group_norm", columns.band_grid, &[x, &weight, &bias, &[means, &rests, inverse_stds, y], &columns])
}

pub fn backward(gpu: &Gpu, norm: Norm, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let [dy, x, means, inverse_stds] = [0, 1, 3, 4].map(|index| inputs[index].array());
    let (weight, [dx, dweight, dbias]) = (inputs[2].as_array(), [0, 1, 2].map(|index| outputs[index]));
    let module = Module::packed(gpu, &SOURCE, x, &[Some(dy), weight, dx]);
    let (by_row, has_parameters) = (is_by_row(norm), dweight.or(dbias).is_some());
    let operands = [Some(dy), Some(x), weight, Some(means), Some(inverse_stds), dx];
    if by_row && dx.is_some() {
        module.on_rows("layer_norm_backward", x, &operands, &[&(norm == Norm::Layer)])?;
    }
    if by_row && !has_parameters {
        return Ok(());
    }
    let columns = Columns::new(norm, x, module.pack);
    let bands = columns.band_sums(x)?;
    module.launch("band_slopes", columns.band_grid, &[&[dy, x, means, inverse_stds, &bands], &columns, &by_row])?;
    if has_parameters {
        let grid = row_grid(columns.channels, columns.images * columns.bands);
        module.launch("parameter_gradients", grid, &[&bands, &dweight, &dbias, &columns])?;
    }
    if by_row || dx.is_none() {
        return Ok(());
    }
    let slope_means = [like(means)?, like(means)?];
    module.launch("group_slopes", columns.group_grid(), &[&bands, &weight, &slope_means, &columns])?;
    module.launch("group_norm_backward", columns.band_grid, &[&operands, &slope_means, &columns])
}

fn is_by_row(norm: Norm) -> bool {
    matches!(norm, Norm::Layer | Norm::Rms)
}

fn like(statistics: &Array) -> Result<Array> {
    Array::empty(statistics.shape(), DType::F32, statistics.device())
}

/// The kernels' `Columns`, and the grid that gives each of their `Strip`s a thread.
struct Columns {
    images: usize,
    rows: usize,
    channels: usize,
    bands: usize,
    band_rows: usize,
    groups: usize,
    band_grid: Grid,
}

impl Columns {
    fn new(norm: Norm, x: &Array, pack: usize) -> Columns {
        let channels = last_size(x);
        let (images, groups) = if let Norm::Group { groups } = norm { (x.shape()[0], groups) } else { (1, channels) };
        let rows = x.size() / (images * channels);
        let width = (channels / pack).next_power_of_two().min(WARP);
        let (height, blocks_in_band) = (COLUMN_THREADS / width, images * (channels / pack).div_ceil(width));
        let [fewest, most] = THREAD_ROWS;
        let band_rows = height * (rows * blocks_in_band).div_ceil(BLOCKS_WANTED * height).clamp(fewest, most);
        let bands = rows.div_ceil(band_rows);
        let band_grid = Grid { threads: [width, height, 1], ..Grid::new(bands * blocks_in_band, 0) };
        Columns { images, rows, channels, bands, band_rows, groups, band_grid }
    }

    /// Room for the kernels' `Sums`.
    fn band_sums(&self, x: &Array) -> Result<Array> {
        Array::empty(&[self.images, self.channels, self.bands, 2], DType::F64, x.device())
    }

    fn group_grid(&self) -> Grid {
        row_grid(self.images * self.groups, self.channels / self.groups * self.bands)
    }
}

impl Argument for Columns {
    fn append_to(&self, arguments: &mut Arguments) {
        let Columns { images, rows, channels, bands, band_rows, groups, .. } = *self;
        arguments.push([images, rows, channels, bands, band_rows, groups, channels / groups]);
    }
}
