//! The weights' gradient: at each point, the product of the patches with the output's gradient, summed over squares.

use super::transforms::{self, POINTS, Squares};
use super::{multiply, square_length, with_room};
use crate::backend::Device;
use crate::backend::cpu::conv::Convolution;
use crate::backend::cpu::conv::weight_gradient::{Shares, share_count};
use crate::backend::cpu::matmul::for_tasks;
use crate::backend::cpu::matmul::matrix::{Matrix, blocks, even_size, share};
use crate::backend::cpu::matmul::pack::LINE;
use crate::backend::cpu::matmul::tile::Base;
use crate::backend::cpu::memory::Pointer;
use crate::error::Result;

/// A task takes this many input channels by as many output channels, so that its sums stay in the L2 cache.
const CHANNELS: usize = 64;
const BLOCK_SQUARES: usize = 48;
/// The point whose value is the sum of a square's four gradients.
const TOTAL_POINT: usize = 5;

pub fn sum_shares(conv: &Convolution, padding: [isize; 2], device: &Device) -> Result<Shares> {
    let Convolution { source: x, target: dy, filters, .. } = *conv;
    let (squares, panels) = (Squares::over(dy), filters.panels());
    let (down, across) = (x.channels.div_ceil(CHANNELS), dy.channels.div_ceil(CHANNELS));
    let shares = Shares::new(share_count(down * across, dy.pixels()), filters, device)?;
    let (count, all_sums) = (shares.count, shares.start());

    for_tasks(count * down * across, conv.work(), &|task| {
        let (own, inputs) = (task / across / down, share(x.channels, LINE, task / across % down, down));
        let outputs = task % across * CHANNELS..dy.channels.min((task % across + 1) * CHANNELS);
        let (height, width, own_squares) = (inputs.len(), outputs.len(), share(squares.count(), 1, own, count));
        let (patch_length, gradient_length, plane) =
            (square_length(height), square_length(width), height * width + LINE);
        // SAFETY: the room holds these three, and each task has its own rows of its share's panels.
        with_room(BLOCK_SQUARES * (patch_length + gradient_length) + POINTS * plane, |patches| unsafe {
            let gradients = patches.add(BLOCK_SQUARES * patch_length);
            let sums = gradients.add(BLOCK_SQUARES * gradient_length);
            let mut bias = [0.0; CHANNELS];
            for block in blocks(own_squares.clone(), even_size(own_squares.len(), BLOCK_SQUARES)) {
                transforms::patches(squares, &block, x, padding, &inputs, patches, patch_length);
                transforms::output_gradients(squares, &block, &outputs, gradients, gradient_length);
                let at_point =
                    |point| Matrix::row_major(gradients.add(point * width), block.len(), width, gradient_length);
                let base = if block.start == own_squares.start { Base::Zero } else { Base::Output };
                for point in 0..POINTS {
                    let a = Matrix::row_major(patches.add(point * height), block.len(), height, patch_length);
                    let c = Matrix::row_major(sums.add(point * plane), height, width, width);
                    multiply(filters.kernels, a.transposed(), at_point(point), base, c);
                }
                // A bias is a weight whose input is always 1.
                let ones = Matrix {
                    column_step: 0,
                    ..Matrix::row_major(std::ptr::from_ref(&1.0).cast_mut(), 1, block.len(), 0)
                };
                multiply(
                    filters.kernels,
                    ones,
                    at_point(TOTAL_POINT),
                    base,
                    Matrix::row_major(bias.as_mut_ptr(), 1, width, width),
                );
            }
            let packed = Pointer(all_sums.at((own * filters.packed_size()) as isize));
            for panel in panels.iter().filter(|panel| outputs.contains(&panel.channels.start)) {
                let column = panel.channels.start - outputs.start;
                for (row, input) in inputs.clone().enumerate() {
                    let taps = (packed.at(filters.row(panel, 0, input)), x.channels * panel.width);
                    transforms::filter_gradients((sums.add(row * width + column), plane), taps, panel.width);
                }
                if inputs.start == 0 {
                    packed.at(filters.bias_row(panel)).copy_from(bias[column..].as_ptr(), panel.width);
                }
            }
        });
    });
    Ok(shares)
}
