//! Joining tensors along a dim, and cutting one into views. Each is the other's gradient.

use super::create::zeros;
use super::prelude::*;
use super::view::{regrouped, unsqueeze};
use crate::autograd::Gradients;

/// The most tensors that one op returns. Each is a JS object, and a full JS heap ends the process.
const MAX_PIECES: usize = 1 << 22;

pub fn cat(tensors: &[&Tensor], dim: i64) -> Result<Tensor> {
    ensure!(!tensors.is_empty(), "needs at least one tensor, got none");
    let dtype = tensors.iter().map(|x| x.dtype()).fold(DType::Bool, DType::promote);
    // PyTorch lets a tensor of shape [0] stand for nothing, whatever the others' shape.
    let leader = tensors.iter().find(|x| x.shape() != [0]).unwrap_or(&tensors[0]);
    let dim = existing_axis(dim, leader)?;
    let mut sizes = Vec::new();
    for (number, x) in tensors.iter().enumerate() {
        let fits = x.dims() == leader.dims() && resized(x.shape(), dim, 0) == resized(leader.shape(), dim, 0);
        ensure!(
            fits || x.shape() == [0],
            "shapes must match except in dim {dim}, got {:?} and, for tensor {number}, {:?}",
            leader.shape(),
            x.shape()
        );
        sizes.push(if fits { x.shape()[dim] } else { 0 });
    }
    let shape = resized(leader.shape(), dim, sizes.iter().fold(0, |total, size| size.saturating_add(total)));
    // As in PyTorch, images that are all channels-last stay so.
    let channels_last: Shape = (0..shape.len()).filter(|&dim| dim != 1).chain([1]).collect();
    let is_channels_last = |x: &&Tensor| x.dims() >= 3 && x.layout().memory_order() == channels_last;
    let layout = match tensors.iter().filter(|x| x.size() > 0).all(is_channels_last) && is_channels_last(leader) {
        true => Layout::dense(&shape, channels_last.into_iter()),
        false => Layout::contiguous(&shape),
    };
    let output = Array::with_layout(layout, dtype, leader.device())?;
    for (x, piece) in tensors.iter().zip(pieces(&output, dim, &sizes)) {
        store(Input::Array(x), &piece)?;
    }
    let inputs: Vec<_> = tensors.iter().copied().map(Some).collect();
    Ok(Record::new(&inputs).joint_rule(output, move |pass| {
        let gradient = |(input, piece): (usize, Tensor)| {
            pass.needed()[input].then(|| reshaped(&piece, pass.input_shape(input))).transpose()
        };
        cut(pass.grad(), dim, &sizes, false).into_iter().enumerate().map(gradient).collect()
    }))
}

pub fn stack(tensors: &[&Tensor], dim: i64) -> Result<Tensor> {
    if let Some(other) = tensors.iter().find(|x| x.shape() != tensors[0].shape()) {
        bail!("shapes must all match, got {:?} and {:?}", tensors[0].shape(), other.shape());
    }
    let slices = tensors.iter().map(|x| unsqueeze(x, dim)).collect::<Result<Vec<_>>>()?;
    cat(&slices.iter().collect::<Vec<_>>(), dim)
}

fn pieces<'a>(x: &'a Array, dim: usize, sizes: &'a [usize]) -> impl Iterator<Item = Array> + 'a {
    sizes.iter().scan(0, move |end, &size| {
        *end += size;
        Some(x.view(x.layout().slice(dim, *end - size, size, 1)))
    })
}

/// One node serves all the pieces, so their gradients are joined in one pass rather than each padded with zeros.
fn cut(x: &Tensor, dim: usize, sizes: &[usize], drop_dim: bool) -> Vec<Tensor> {
    let outputs =
        pieces(x, dim, sizes).map(|piece| if drop_dim { piece.view(piece.layout().select(dim, 0)) } else { piece });
    Record::new(&[Some(x)]).many(outputs.collect(), move |pass| {
        let zero = zeros(&[], pass.grads().iter().flatten().next().expect("some gradient has arrived"))?;
        let piece = |(output, grad): (usize, &Option<Tensor>)| {
            let shape = pass.output_shape(output);
            let grad = grad.clone().unwrap_or_else(|| zero.view(zero.layout().expand(shape)).into());
            reshaped(&grad, &regrouped(shape, dim..dim, if drop_dim { &[1] } else { &[] }))
        };
        let grads = pass.grads().iter().enumerate().map(piece).collect::<Result<Vec<_>>>()?;
        Ok(Gradients::from_iter([Some(cat(&grads.iter().collect::<Vec<_>>(), dim as i64)?)]))
    })
}

/// `count` sizes of `each`, or less where `total` runs out.
fn even_sizes(total: usize, each: usize, count: usize) -> Result<Vec<usize>> {
    ensure!(count <= MAX_PIECES, "can make at most {MAX_PIECES} pieces, got {count}");
    Ok((0..count).map(|piece| each.min(total - piece * each)).collect())
}

fn split(x: &Tensor, size: Option<usize>, sizes: Option<Vec<usize>>, dim: i64) -> Result<Vec<Tensor>> {
    let dim = existing_axis(dim, x)?;
    let total = x.shape()[dim];
    let sizes = match (size, sizes) {
        (_, Some(sizes)) => sizes,
        (Some(size), _) if size > 0 || total == 0 => even_sizes(total, size, total.div_ceil(size.max(1)).max(1))?,
        _ => bail!("needs a size of 1 or more, or an array of sizes, got {}", size.map_or("nothing", |_| "0")),
    };
    let sum = sizes.iter().fold(0, |sum, size| size.saturating_add(sum));
    ensure!(sum == total, "sizes must add up to {total}, the size of dim {dim} of {:?}, got {sizes:?}", x.shape());
    Ok(cut(x, dim, &sizes, false))
}

pub fn chunk(x: &Tensor, chunks: usize, dim: i64) -> Result<Vec<Tensor>> {
    let dim = existing_axis(dim, x)?;
    ensure!(chunks > 0, "needs 1 or more chunks, got 0");
    let total = x.shape()[dim];
    let each = total.div_ceil(chunks);
    Ok(cut(x, dim, &even_sizes(total, each, if total == 0 { chunks } else { total.div_ceil(each) })?, false))
}

pub fn unbind(x: &Tensor, dim: i64) -> Result<Vec<Tensor>> {
    let dim = existing_axis(dim, x)?;
    Ok(cut(x, dim, &even_sizes(x.shape()[dim], 1, x.shape()[dim])?, true))
}

pub const OPS: &[Op] = ops![
    cat(&tensors, dim),
    stack(&tensors, dim),
    split(input, split_size, split_sizes, dim),
    chunk(input, chunks, dim),
    unbind(input, dim),
];
