//! Reading images or volumes at the points of a grid, whose coordinates run from -1 to 1 and name the last dim first.

use super::argument::choice;
use super::create::{full, positions};
use super::elementwise::{add, logical_and, mul};
use super::fused::{self, Fused, Inputs, empty_like, given, gradient_array, input};
use super::indexing::gather;
use super::join::stack;
use super::matmul::{matmul, matrix_transpose};
use super::prelude::*;
use super::reduce::ReducedDims;
use super::resample::cubic_weight;
use super::view::{expanded, flatten, narrowed};
use crate::autograd::Backward;
use crate::backend::{Beyond, Blend, Sampling};

choice!(Mode { Bilinear = "bilinear", Nearest = "nearest", Bicubic = "bicubic" });
choice!(PaddingMode { Zeros = "zeros", Border = "border", Reflection = "reflection" });

/// The inputs are `[n, c, ...]`, and a grid `[n, points, coordinates]`. The result is `[n, c, points]`.
struct GridSample(Sampling);

impl GridSample {
    /// Where a position along a dim of `size` reads from. At the border and beyond, moving it changes nothing.
    fn within(&self, at: &Tensor, size: usize) -> Result<Tensor> {
        let last = (size - 1) as f64;
        let at = match self.0.beyond {
            Beyond::Zeros => return Ok(at.clone()),
            Beyond::Border => at.clone(),
            Beyond::Reflection => {
                let (low, period) = self.0.mirrors(size);
                compute!(Typing::FloatOnly, [at, low, period], |at, low, period| {
                    let phase = &(at - low).abs().remainder(period);
                    phase.min(period - phase) + low
                })?
            }
        };
        compute!(Typing::FloatOnly, [&at, last], |at, last| select(at.le(0.0), 0.0, select(at.ge(last), last, at)))
    }

    /// The elements along a dim of `size` that make each point, and their weights. `tap` numbers them.
    fn taps(&self, coordinates: &Tensor, size: usize, tap: &Tensor) -> Result<[Tensor; 2]> {
        let (float, (step, centre)) = (Typing::FloatOnly, self.0.scaling(size));
        let at = compute!(float, [coordinates, step, centre, Sampling::FARTHEST], |value, step, centre, far| {
            (select(value.is_nan(), -1.0, value) * step + centre).max(-far).min(far)
        })?;
        let at = &if self.0.blend == Blend::Cubic { at } else { self.within(&at, size)? };
        Ok(match self.0.blend {
            // The weight's slope of 0 keeps the grid on the tape.
            Blend::Nearest => [compute!(float, [at], |at| at.round())?, compute!(float, [at], |at| at * 0.0 + 1.0)?],
            Blend::Linear => [
                compute!(float, [at, tap], |at, tap| at.floor() + tap)?,
                compute!(float, [at, tap], |at, tap| select(tap, at - at.floor(), 1.0 - (at - at.floor())))?,
            ],
            Blend::Cubic => [
                self.within(&compute!(float, [&at.detach(), tap], |at, tap| at.floor() + (tap - 1.0))?, size)?,
                compute!(float, [at, tap], |at, tap| cubic_weight(&(at - at.floor()), tap))?,
            ],
        })
    }
}

impl Fused for GridSample {
    fn kernel(&self) -> Kernel {
        Kernel::GridSample(self.0)
    }

    fn decompose(&self, inputs: &Inputs) -> Result<Tensor> {
        let (x, grid, taps) = (given(inputs, 0), given(inputs, 1), self.0.blend.taps());
        let (&[n, points, rank], channels) = (grid.shape(), x.shape()[1]) else { unreachable!() };
        // Each spatial dim's taps get a dim of their own, before the points, and broadcast over the others.
        let ones = Shape::from_elem(1, rank + 3);
        let along = |dim: usize| -> Result<[Tensor; 3]> {
            let (size, stride) = (x.shape()[dim + 2], x.shape()[dim + 3..].iter().product::<usize>());
            let coordinates =
                reshaped(&narrowed(grid, 2, rank - 1 - dim, 1), &resized(&resized(&ones, 0, n), rank + 2, points))?;
            let [at, weight] =
                self.taps(&coordinates, size, &positions(&resized(&ones, dim + 2, taps), x.device())?)?;
            let (at, last) = (&cast(&at, DType::I64)?, size as i64 - 1);
            let offset =
                compute!(Typing::Promoted, [at, last, stride as i64], |at, last, stride| at.max(0.0).min(last)
                    * stride)?;
            Ok([offset, compute!(Typing::Predicate, [at, last], |at, last| at.ge(0.0) * at.le(last))?, weight])
        };
        let [offsets, is_inside, weights] = (1..rank).try_fold(along(0)?, |[offsets, is_inside, weights], dim| {
            let next = along(dim)?;
            Result::Ok([add(&offsets, &next[0])?, logical_and(&is_inside, &next[1])?, mul(&weights, &next[2])?])
        })?;
        let count = taps.pow(rank as u32);
        let [offsets, is_inside, weights] = [offsets, is_inside, weights].map(|x| reshaped(&x, &[n, 1, count, points]));
        let index = expanded(&flatten(&offsets?, 2, 3)?, &[n, channels, count * points])?;
        let values = reshaped(&gather(&flatten(x, 2, -1)?, 2, &index)?, &[n, channels, count, points])?;
        let over = ReducedDims::new(&values, Some(vec![2]), false)?;
        total!(over, Typing::FloatOnly, [&values, &is_inside?, &weights?], |value, is_inside, weight| {
            select(is_inside, value, 0.0) * weight
        })
    }

    /// The kernel counts positions along a dim in float32, and offsets in int32.
    fn suits(&self, inputs: &Inputs) -> bool {
        let sizes = &given(inputs, 0).shape()[2..];
        sizes.iter().all(|&size| size < 1 << 24) && i32::try_from(sizes.iter().product::<usize>()).is_ok()
    }

    fn forward(&self, inputs: &Inputs) -> Result<(Array, Vec<Array>)> {
        let x = given(inputs, 0);
        let y = empty_like(x, &[x.shape()[0], x.shape()[1], given(inputs, 1).shape()[1]])?;
        dispatch(&self.kernel(), &[input(inputs, 0), input(inputs, 1)], &[Some(&y)])?;
        Ok((y, Vec::new()))
    }

    fn backward(&self, pass: &Backward, inputs: &Inputs, grad: &Array) -> Result<Vec<Option<Array>>> {
        let [dx, dgrid] = [gradient_array(pass, 0)?, gradient_array(pass, 1)?];
        let operands = [grad.into(), input(inputs, 0), input(inputs, 1)];
        dispatch(&Kernel::GridSampleBackward(self.0), &operands, &[dx.as_ref(), dgrid.as_ref()])?;
        Ok(vec![dx, dgrid])
    }
}

fn grid_sample(x: &Tensor, grid: &Tensor, mode: Mode, padding: PaddingMode, align_corners: bool) -> Result<Tensor> {
    needs_float(x)?;
    same_dtype(x, grid)?;
    let is_spatial = matches!(x.dims(), 4 | 5) && !x.shape()[2..].contains(&0);
    ensure!(is_spatial, "input must be [batch, channels, depth?, height, width] with some pixels, got {:?}", x.shape());
    let (n, rank) = (x.shape()[0], x.dims() - 2);
    ensure!(
        grid.dims() == x.dims() && grid.shape()[0] == n && grid.shape()[rank + 1] == rank,
        "grid must be [{n}, {}height, width, {rank}] for the input {:?}, got {:?}",
        if rank == 3 { "depth, " } else { "" },
        x.shape(),
        grid.shape()
    );
    let blend = [Blend::Linear, Blend::Nearest, Blend::Cubic][mode as usize];
    let beyond = [Beyond::Zeros, Beyond::Border, Beyond::Reflection][padding as usize];
    let op = GridSample(Sampling { blend, beyond, align_corners });
    let sampled = fused::run(op, &[Some(x), Some(&flatten(grid, 1, -2)?)])?;
    reshaped(&sampled, &[&x.shape()[..2], &grid.shape()[1..=rank]].concat())
}

fn affine_grid(theta: &Tensor, shape: &[usize], align_corners: bool) -> Result<Tensor> {
    needs_float(theta)?;
    let is_spatial = matches!(shape.len(), 4 | 5) && !shape.contains(&0);
    ensure!(is_spatial, "size must be [batch, channels, depth?, height, width], each 1 or more, got {shape:?}");
    let (sizes, rank) = (&shape[2..], shape.len() - 2);
    has_shape("theta", theta, &[shape[0], rank, rank + 1])?;
    let wide = &cast(theta, theta.dtype().compute())?;
    let coordinate = |dim: usize| {
        let index = positions(&resized(&vec![1; rank], dim, sizes[dim]), theta.device())?;
        let (last, extent) = (sizes[dim] - 1, sizes[dim] - usize::from(align_corners));
        compute!(Typing::Exactly(wide.dtype()), [&index, last as f64, extent.max(1) as f64], |index, last, extent| {
            (2.0 * index - last) / extent
        })
    };
    let one = full(&[], Scalar::Int(1), wide.dtype(), theta.device().clone());
    let rows = (0..rank).rev().map(coordinate).chain([one]).map(|row| expanded(&row?, sizes));
    let points = stack(&rows.collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(), 0)?;
    let moved = contiguous(&matrix_transpose(&matmul(wide, &flatten(&points, 1, -1)?)?))?;
    cast(&reshaped(&moved, &[&shape[..1], sizes, &[rank]].concat())?, theta.dtype())
}

pub const OPS: &[Op] = ops![
    #[autocast(Float32)]
    grid_sample(input, grid, mode, padding_mode, align_corners),
    affine_grid(theta, &size, align_corners),
];
