//! The GridSample kernels. A vector holds neighbouring points, whose taps are found once and serve every channel.

use super::matmul::matrix::share;
use super::memory::{Pointer, elements};
use super::resample::{cubic_slope, cubic_weight};
use super::rows::row;
use super::simd::vectorized;
use super::threads;
use crate::backend::{Array, Beyond, Blend, Input, Output, Sampling};
use crate::error::Result;
use std::ops::Range;

const BLOCK: usize = 64;
/// Fewer reads than this are not worth a task.
const TASK_READS: usize = 32 << 10;

/// A value for each point of a block.
type Lanes<T> = [T; BLOCK];

#[inline(always)]
fn lanes<T: Copy + Default>(value: impl Fn(usize) -> T) -> Lanes<T> {
    let mut lanes = [T::default(); BLOCK];
    for (point, lane) in lanes.iter_mut().enumerate() {
        *lane = value(point);
    }
    lanes
}

/// One of the elements that make each point, along one dim or along all.
#[derive(Clone, Copy)]
struct Tap {
    /// Negative outside the input.
    offsets: Lanes<i32>,
    weights: Lanes<f32>,
    /// The weights' derivatives by the grid's coordinate. Only a tap along one dim has them.
    slopes: Lanes<f32>,
}

const UNSET: Tap = Tap { offsets: [0; BLOCK], weights: [0.0; BLOCK], slopes: [0.0; BLOCK] };

impl Tap {
    /// `plane` must be one channel of the input.
    #[inline(always)]
    fn read(&self, plane: &[f32], point: usize) -> f32 {
        let offset = self.offsets[point];
        // SAFETY: an offset that is not negative lies inside a plane, and no plane is empty.
        let value = unsafe { *plane.get_unchecked(offset.max(0) as usize) };
        if offset < 0 { 0.0 } else { value }
    }
}

/// Moves positions to where they read from, along a dim of `size`, and their slopes with them.
#[inline(always)]
fn move_within(sampling: Sampling, size: usize, at: &mut Lanes<f32>, slopes: &mut Lanes<f32>) {
    if sampling.beyond == Beyond::Reflection {
        let (low, period) = sampling.mirrors(size);
        let (low, period) = (low as f32, period as f32);
        for (at, slope) in at.iter_mut().zip(slopes.iter_mut()) {
            let distance = (*at - low).abs();
            let phase = distance - (distance / period).floor() * period;
            let is_returning = phase > period - phase;
            *slope = if is_returning != (*at < low) { -*slope } else { *slope };
            *at = low + if is_returning { period - phase } else { phase };
        }
    }
    if sampling.beyond != Beyond::Zeros {
        let last = (size - 1) as f32;
        for (at, slope) in at.iter_mut().zip(slopes.iter_mut()) {
            *slope = if (*at > 0.0) & (*at < last) { *slope } else { 0.0 };
            *at = at.max(0.0).min(last);
        }
    }
}

/// Fills in the taps along a dim of `size`, whose elements lie `stride` apart.
#[inline(always)]
fn find_taps(sampling: Sampling, coordinates: &Lanes<f32>, [size, stride]: [usize; 2], taps: &mut [Tap]) {
    let (step, centre) = sampling.scaling(size);
    let (step, centre, far) = (step as f32, centre as f32, Sampling::FARTHEST as f32);
    let known = |value: f32| if value.is_nan() { -1.0 } else { value };
    let (mut at, mut slopes) = (lanes(|p| (known(coordinates[p]) * step + centre).max(-far).min(far)), [step; BLOCK]);
    if sampling.blend != Blend::Cubic {
        move_within(sampling, size, &mut at, &mut slopes);
    }
    let below = lanes(|p| at[p].floor());
    for (nth, tap) in taps.iter_mut().enumerate() {
        let mut places = lanes(|p| below[p] + nth as f32);
        match sampling.blend {
            Blend::Nearest => (places, tap.weights) = (lanes(|p| at[p].round_ties_even()), [1.0; BLOCK]),
            Blend::Linear => {
                let (start, sign) = if nth == 0 { (1.0, -1.0) } else { (0.0, 1.0) };
                (tap.weights, tap.slopes) = (lanes(|p| start + sign * (at[p] - below[p])), lanes(|p| sign * slopes[p]));
            }
            Blend::Cubic => {
                places = lanes(|p| places[p] - 1.0);
                move_within(sampling, size, &mut places, &mut [0.0; BLOCK]);
                for p in 0..BLOCK {
                    tap.weights[p] = cubic_weight(at[p] - below[p], nth);
                    tap.slopes[p] = cubic_slope(at[p] - below[p], nth) * step;
                }
            }
        }
        for (offset, &place) in tap.offsets.iter_mut().zip(&places) {
            let place = if (place >= 0.0) & (place < size as f32) { place } else { -1.0 };
            // SAFETY: it is -1, or a position in the dim. Unlike `as`, this conversion is one vector instruction.
            *offset = unsafe { place.to_int_unchecked::<i32>() } * stride as i32;
        }
    }
}

#[derive(Clone, Copy)]
struct Problem<'a> {
    sampling: Sampling,
    x: &'a [f32],
    grid: &'a [f32],
    sizes: &'a [usize],
    images: usize,
    channels: usize,
    points: usize,
}

/// The taps of a block of points.
struct Block {
    points: Range<usize>,
    /// Those along each dim in turn.
    along: Vec<Tap>,
    /// Every choice of one from each dim, with the first dim's changing fastest.
    taps: Vec<Tap>,
}

impl<'a> Problem<'a> {
    fn new(sampling: Sampling, x: &'a Array, grid: &'a Array) -> Problem<'a> {
        let (images, channels, sizes, points) = (x.shape()[0], x.shape()[1], &x.shape()[2..], grid.shape()[1]);
        Problem { sampling, x: elements(x), grid: elements(grid), sizes, images, channels, points }
    }

    fn blocks(&self) -> usize {
        self.points.div_ceil(BLOCK)
    }

    fn taps(&self) -> usize {
        self.sampling.blend.taps().pow(self.sizes.len() as u32)
    }

    #[inline(always)]
    fn plane(&self, image: usize, channel: usize) -> &[f32] {
        row(self.x, image * self.channels + channel, self.sizes.iter().product())
    }

    /// Calls `visit`, vectorised, with the image and the taps of each of `blocks`, which are counted over all images.
    #[inline(always)]
    fn visit(&self, blocks: Range<usize>, mut visit: impl FnMut(usize, &Block)) {
        let (rank, count) = (self.sizes.len(), self.sampling.blend.taps());
        let mut block = Block { points: 0..0, along: vec![UNSET; rank * count], taps: vec![UNSET; self.taps()] };
        for number in blocks {
            let (image, first) = (number / self.blocks(), number % self.blocks() * BLOCK);
            block.points = first..self.points.min(first + BLOCK);
            self.find(image, &mut block);
            vectorized(
                #[inline(always)]
                || visit(image, &block),
            );
        }
    }

    fn find(&self, image: usize, Block { points, along, taps }: &mut Block) {
        let (rank, count) = (self.sizes.len(), self.sampling.blend.taps());
        let mut grid = [0.0; 3 * BLOCK];
        grid[..points.len() * rank]
            .copy_from_slice(&self.grid[(image * self.points + points.start) * rank..][..points.len() * rank]);
        vectorized(
            #[inline(always)]
            || {
                for (dim, along) in along.chunks_exact_mut(count).enumerate() {
                    let (grid, stride) = (&grid[rank - 1 - dim..], self.sizes[dim + 1..].iter().product());
                    let coordinates = if rank == 2 { lanes(|p| grid[2 * p]) } else { lanes(|p| grid[3 * p]) };
                    find_taps(self.sampling, &coordinates, [self.sizes[dim], stride], along);
                }
                for (choice, tap) in taps.iter_mut().enumerate() {
                    (tap.offsets, tap.weights) = (along[choice % count].offsets, along[choice % count].weights);
                    for dim in 1..rank {
                        let next = &along[dim * count + choice / count.pow(dim as u32) % count];
                        for p in 0..BLOCK {
                            let (offset, more) = (tap.offsets[p], next.offsets[p]);
                            tap.offsets[p] = if offset | more < 0 { -1 } else { offset + more };
                            tap.weights[p] *= next.weights[p];
                        }
                    }
                }
            },
        );
    }

    fn for_blocks(&self, task: impl Fn(Range<usize>) + Sync) {
        threads::for_ranges(self.images * self.blocks(), TASK_READS / (BLOCK * self.taps() * self.channels), task);
    }

    /// Where a channel's values for a block's points begin in `y`, or in `dy`.
    #[inline(always)]
    fn start(&self, image: usize, channel: usize, block: &Block) -> usize {
        (image * self.channels + channel) * self.points + block.points.start
    }
}

pub fn forward(sampling: Sampling, inputs: &[Input], output: &Array) -> Result<()> {
    let (problem, y) = (Problem::new(sampling, inputs[0].array(), inputs[1].array()), Pointer::<f32>::of(output));
    problem.for_blocks(|blocks| {
        problem.visit(
            blocks,
            #[inline(always)]
            |image, block| {
                for channel in 0..problem.channels {
                    let (plane, mut sums) = (problem.plane(image, channel), [0.0; BLOCK]);
                    for tap in &block.taps {
                        for (p, sum) in sums.iter_mut().enumerate() {
                            *sum += tap.weights[p] * tap.read(plane, p);
                        }
                    }
                    // SAFETY: each block has its own points.
                    let y = unsafe { y.slice_mut(problem.start(image, channel, block), block.points.len()) };
                    y.copy_from_slice(&sums[..y.len()]);
                }
            },
        );
    });
    Ok(())
}

pub fn backward(sampling: Sampling, inputs: &[Input], outputs: &[Output]) -> Result<()> {
    let (problem, dy) = (Problem::new(sampling, inputs[1].array(), inputs[2].array()), elements(inputs[0].array()));
    outputs[0].inspect(|dx| input_gradient(problem, dy, Pointer::of(dx)));
    outputs[1].inspect(|dgrid| grid_gradient(problem, dy, Pointer::of(dgrid)));
    Ok(())
}

/// Points may share an element, so a task takes all the points of some channels of one image.
fn input_gradient(problem: Problem, dy: &[f32], dx: Pointer<f32>) {
    let Problem { images, channels, .. } = problem;
    let (size, parts) = (problem.plane(0, 0).len(), threads::count().div_ceil(images).min(channels));
    threads::for_each(images * parts, &|task| {
        let (image, own) = (task / parts, share(channels, 1, task % parts, parts));
        // SAFETY: each task has its own channels of its image.
        let planes = unsafe { dx.slice_mut((image * channels + own.start) * size, own.len() * size) };
        planes.fill(0.0);
        problem.visit(
            image * problem.blocks()..(image + 1) * problem.blocks(),
            #[inline(always)]
            |image, block| {
                for (channel, plane) in own.clone().zip(planes.chunks_exact_mut(size)) {
                    let dy = &dy[problem.start(image, channel, block)..][..block.points.len()];
                    for tap in &block.taps {
                        for ((&offset, weight), dy) in tap.offsets.iter().zip(&tap.weights).zip(dy) {
                            if let Some(sum) = plane.get_mut(offset as usize) {
                                *sum += weight * dy;
                            }
                        }
                    }
                }
            },
        );
    });
}

fn grid_gradient(problem: Problem, dy: &[f32], dgrid: Pointer<f32>) {
    let (rank, count) = (problem.sizes.len(), problem.sampling.blend.taps());
    problem.for_blocks(|blocks| {
        // The gradient of each tap's weight.
        let mut dweights = vec![[0.0; BLOCK]; problem.taps()];
        problem.visit(
            blocks,
            #[inline(always)]
            |image, block| {
                let (points, mut upstream) = (block.points.len(), [0.0; BLOCK]);
                dweights.fill([0.0; BLOCK]);
                for channel in (0..problem.channels).filter(|_| problem.sampling.blend != Blend::Nearest) {
                    upstream[..points].copy_from_slice(&dy[problem.start(image, channel, block)..][..points]);
                    let plane = problem.plane(image, channel);
                    for (tap, sums) in block.taps.iter().zip(&mut dweights) {
                        *sums = lanes(|p| sums[p] + upstream[p] * tap.read(plane, p));
                    }
                }
                // SAFETY: each block has its own points.
                let dgrid =
                    unsafe { dgrid.slice_mut((image * problem.points + block.points.start) * rank, points * rank) };
                for moved in 0..rank {
                    let mut sums = [0.0; BLOCK];
                    for (choice, dweights) in dweights.iter().enumerate() {
                        let mut terms = *dweights;
                        for dim in 0..rank {
                            let tap = &block.along[dim * count + choice / count.pow(dim as u32) % count];
                            let factors = if dim == moved { &tap.slopes } else { &tap.weights };
                            terms = lanes(|p| terms[p] * factors[p]);
                        }
                        sums = lanes(|p| sums[p] + terms[p]);
                    }
                    dgrid.chunks_exact_mut(rank).zip(sums).for_each(|(point, sum)| point[rank - 1 - moved] = sum);
                }
            },
        );
    });
}
