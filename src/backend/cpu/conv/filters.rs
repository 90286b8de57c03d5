//! The weights as tiles need them: in panels `[tap][input channel][a tile's width of output channels]`.

use crate::backend::Array;
use crate::backend::cpu::matmul::matrix::{Matrix, blocks, even_size};
use crate::backend::cpu::matmul::tile::MicroKernels;
use crate::backend::cpu::matmul::{for_tasks, pack};
use crate::backend::cpu::memory::Pointer;
use crate::error::Result;
use crate::tensor::DType;
use std::ops::Range;

/// Floats of a panel that are used at a time, to stay in the L2 cache beside the pixels.
const PANEL_BLOCK: usize = 80 << 10;

/// The shape of a weight array, with channels counted per group.
#[derive(Clone, Copy)]
pub struct Filters {
    pub kernels: &'static MicroKernels,
    pub taps: usize,
    pub inputs: usize,
    outputs: usize,
    groups: usize,
    input_step: usize,
    output_step: usize,
    /// Groups of one channel each are taken as one group, whose every output has an input of its own.
    pub depthwise: bool,
}

#[derive(Clone)]
pub struct Panel {
    pub group: usize,
    /// Its output channels, counted over all groups.
    pub channels: Range<usize>,
    /// The length of its rows: whole vectors.
    pub width: usize,
    /// Where it begins among the packed panels.
    pub offset: usize,
}

impl Filters {
    /// For weights `[out, in / groups, kh, kw]`.
    pub fn new(out: usize, inputs: usize, taps: usize, groups: usize) -> Filters {
        let depthwise = groups > 1 && inputs == 1 && out == groups;
        let (groups, kernels) = (if depthwise { 1 } else { groups }, MicroKernels::current());
        Filters {
            kernels,
            taps,
            inputs,
            outputs: out / groups,
            groups,
            input_step: taps,
            output_step: inputs * taps,
            depthwise,
        }
    }

    /// The same weights, leading from outputs to inputs.
    pub fn reversed(self) -> Filters {
        let Filters { inputs, outputs, input_step, output_step, .. } = self;
        let swapped =
            Filters { inputs: outputs, outputs: inputs, input_step: output_step, output_step: input_step, ..self };
        if self.depthwise { self } else { swapped }
    }

    /// A panel's rows. The last holds the bias.
    pub fn rows(&self) -> usize {
        self.taps * self.inputs + 1
    }

    pub fn packed_size(&self) -> usize {
        self.groups * self.kernels.padded(self.outputs) * self.rows()
    }

    pub fn panels(&self) -> Vec<Panel> {
        let panel = |group: usize, columns: Range<usize>| Panel {
            group,
            channels: group * self.outputs + columns.start..group * self.outputs + columns.end,
            width: self.kernels.padded(columns.len()),
            offset: (group * self.kernels.padded(self.outputs) + columns.start) * self.rows(),
        };
        let of_group = |group| blocks(0..self.outputs, self.kernels.width()).map(move |columns| panel(group, columns));
        (0..self.groups).flat_map(of_group).collect()
    }

    /// The input channels of a group, in the blocks that are used at a time with so many `taps`.
    pub fn input_blocks(&self, taps: usize) -> impl Iterator<Item = Range<usize>> + Clone {
        let limit = (PANEL_BLOCK / self.kernels.width() / taps.max(1)).max(pack::LINE);
        blocks(0..self.inputs, even_size(self.inputs, limit))
    }

    /// The first channel of the source that a panel reads.
    pub fn first_input(&self, panel: &Panel) -> usize {
        if self.depthwise { panel.channels.start } else { panel.group * self.inputs }
    }

    /// Where a panel's row begins among the packed panels.
    #[inline(always)]
    pub fn row(&self, panel: &Panel, tap: usize, input: usize) -> isize {
        (panel.offset + (tap * self.inputs + input) * panel.width) as isize
    }

    pub fn bias_row(&self, panel: &Panel) -> isize {
        self.row(panel, self.taps, 0)
    }

    /// Calls `visit` with matching parts of the weight array and of a packed panel, which together cover it.
    pub fn for_parts(&self, panel: &Panel, weight: Pointer<f32>, packed: Pointer<f32>, visit: impl Fn(Matrix, Matrix)) {
        let (columns, first_output) = (panel.channels.len(), panel.channels.start - panel.group * self.outputs);
        let first = panel.group * self.outputs * self.inputs * self.taps + first_output * self.output_step;
        // Each as (count, step in the weights, step in the panel). Taps lie side by side, so they transpose fastest.
        let (taps, inputs) = ((self.taps, 1, self.inputs * panel.width), (self.inputs, self.input_step, panel.width));
        let ((count, weight_step, packed_step), rows) = if self.taps >= 4 { (inputs, taps) } else { (taps, inputs) };
        for i in 0..count {
            let start = weight.at((first + i * weight_step) as isize);
            let plain =
                Matrix { column_step: self.output_step as isize, ..Matrix::row_major(start, rows.0, columns, rows.1) };
            let start = packed.at((panel.offset + i * packed_step) as isize);
            visit(plain, Matrix::row_major(start, rows.0, columns, rows.2));
        }
    }

    pub fn pack(&self, panels: &[Panel], weight: &Array, bias: Option<&Array>) -> Result<Array> {
        let array = Array::empty(&[self.packed_size()], DType::F32, weight.device())?;
        let (packed, weight, bias) = (Pointer::<f32>::of(&array), Pointer::of(weight), bias.map(Pointer::<f32>::of));
        // SAFETY: each task writes only its own panel.
        for_tasks(panels.len(), COPY_WORK * self.packed_size(), &|i| unsafe {
            self.pack_panel(&panels[i], weight, bias, packed)
        });
        Ok(array)
    }

    /// # Safety
    /// The weight and the bias must have this shape, and no other thread may touch the panel's place in `packed`.
    pub unsafe fn pack_panel(
        &self,
        panel: &Panel,
        weight: Pointer<f32>,
        bias: Option<Pointer<f32>>,
        packed: Pointer<f32>,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let unset_from = if panel.channels.len() < panel.width { 0 } else { self.rows() - 1 };
            packed.slice_mut(panel.offset, self.rows() * panel.width)[unset_from * panel.width..].fill(0.0);
            self.for_parts(panel, weight, packed, |plain, packed| pack::copy(plain, packed));
            if let Some(bias) = bias {
                packed.at(self.bias_row(panel)).copy_from(bias.0.add(panel.channels.start), panel.channels.len());
            }
        }
    }
}

/// Moving a weight takes about as long as this many multiply-adds.
pub const COPY_WORK: usize = 16;
