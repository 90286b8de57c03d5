//! Attention over a cache of fixed capacity. Each text's length is a tensor, so one recording serves every step.

use super::create::positions;
use super::elementwise::r#where;
use super::fused;
use super::indexing::{gather, select_along};
use super::prelude::*;
use super::rotary::rotate;
use super::view::{expanded, narrowed};
use crate::backend::Attention;

const WHOLE: Typing = Typing::Exactly(DType::I64);

/// The operands of [`Kernel::CachedAttention`].
struct Step<'a> {
    new: [Tensor; 3],
    cache: [&'a Tensor; 2],
    ends: &'a Tensor,
    counts: Option<&'a Tensor>,
    lanes: Option<&'a Tensor>,
    table: Option<[&'a Tensor; 2]>,
    bias: Option<Tensor>,
}

impl Step<'_> {
    fn run(&self, kernel: &Kernel) -> Result<Tensor> {
        let [q, k, v] = &self.new;
        // The heads then join without a copy.
        let y = Array::with_layout(Layout::dense(q.shape(), [0, 2, 1, 3].into_iter()), q.dtype(), q.device())?;
        let [cos, sin] = [0, 1].map(|index| self.table.map(|table| table[index]));
        let inputs =
            [Some(q), Some(k), Some(v), Some(self.ends), self.counts, self.lanes, cos, sin, self.bias.as_ref()];
        let outputs = [Some(&y), Some(self.cache[0].array()), Some(self.cache[1].array())];
        dispatch(kernel, &inputs.map(|x| Input::from(x.map(Tensor::array))), &outputs)?;
        Ok(y.into())
    }

    /// Shapes cannot depend on the lengths, so it reads the first `span` places of each lane, and masks.
    fn decompose(&self, scale: f64, window: usize, span: usize) -> Result<Tensor> {
        let [q, k, v] = &self.new;
        let (rows, queries) = (q.shape()[0], q.shape()[2]);
        self.append([&self.rotated(k)?, v])?;
        let held = |all: &Tensor| {
            let all = narrowed(all, 2, 0, span);
            self.lanes.map_or_else(|| Ok(narrowed(&all, 0, 0, rows)), |lanes| select_along(&all, 0, lanes))
        };
        let (ends, places) = (&per_row(self.ends)?, &positions(&[span], q.device())?);
        // What lies past the end could be NaN, which a weight of 0 would not hide.
        let is_held = &compute!(Typing::Predicate, [&reshaped(places, &[span, 1])?, ends], |place, end| place.lt(end))?;
        let values = &held(self.cache[1])?;
        let values = compute!(Typing::Exactly(v.dtype()), [is_held, values], |is_held, x| select(is_held, x, 0.0))?;

        let query = &positions(&[queries, 1], q.device())?;
        let operands =
            [ends.into(), query.into(), places.into(), (queries as i64).into(), (window.min(span) as i64).into()];
        let is_seen = formula!(|end, query, place, queries, window| {
            let distance = &(end - queries + query - place);
            select(distance.lt(0.0), 0.0, distance.lt(window))
        });
        let mut mask = is_seen.apply(Typing::Predicate, &operands)?;
        if let Some(bias) = &self.bias {
            mask = r#where(bias.into(), &mask, f64::NEG_INFINITY.into())?;
        }
        let inputs = [&self.rotated(q)?, &held(self.cache[0])?, &values, &mask];
        fused::run(Attention { scale, causal: false, dropout: None }, &inputs.map(Some))
    }

    /// Turns the heads of the last few tokens.
    fn rotated(&self, x: &Tensor) -> Result<Tensor> {
        let Some(table) = self.table else { return Ok(x.clone()) };
        let [cos, sin] = table.map(|all| narrowed(all, 2, all.shape()[2] - x.shape()[2], x.shape()[2]));
        rotate(x, &cos, &sin, false)
    }

    fn append(&self, new: [&Tensor; 2]) -> Result<()> {
        let (shape, device, capacity) = (new[0].shape(), new[0].device(), self.cache[0].shape()[2]);
        let [rows, heads, time] = [shape[0], shape[1], shape[2]];
        let mut token = positions(&[time, 1], device)?;
        if let Some(counts) = self.counts {
            // Padding writes the first real token once more, to the same place.
            token = compute!(WHOLE, [&token, &per_row(counts)?, time as i64], |token, count, time| token
                .max(time - count))?;
        }
        let lane = &self.lanes.map_or_else(|| positions(&[rows, 1, 1, 1], device), per_row)?;
        let head = &positions(&[heads, 1, 1], device)?;
        let first = &compute!(WHOLE, [lane, head, heads as i64, capacity as i64], |lane, head, heads, capacity| {
            (lane * heads + head) * capacity
        })?;
        let places = compute!(WHOLE, [first, &per_row(self.ends)?, &token, time as i64], |first, end, token, time| {
            first + end - time + token
        })?;
        let lines = [rows * heads * time, shape[3]];
        let places = expanded(&reshaped(&places, &[lines[0], 1])?, &lines)?;
        for (new, all) in new.into_iter().zip(self.cache) {
            let new = if self.counts.is_some() { gather(new, 2, &expanded(&token, shape)?)? } else { new.clone() };
            let (new, all) = (reshaped(&new, &lines)?, reshaped(all, &[all.size() / lines[1], lines[1]])?);
            let inputs = [Input::Array(&places), Input::Array(&new)];
            dispatch(&Kernel::Scatter { dim: 0, add: false }, &inputs, &[Some(all.array())])?;
        }
        Ok(())
    }

    fn check(&self, span: usize) -> Result<()> {
        let ([q, k, v], [keys, values]) = (&self.new, self.cache);
        let (&[rows, heads, queries, width], &[_, _, time, _], &[lanes, key_heads, capacity, _]) =
            (q.shape(), k.shape(), keys.shape())
        else {
            bail!(
                "needs queries, keys and a cache of 4 dims, got {:?}, {:?} and {:?}",
                q.shape(),
                k.shape(),
                keys.shape()
            );
        };
        [k, v].into_iter().try_for_each(|x| has_shape("a new key or value", x, &[rows, key_heads, time, width]))?;
        self.cache.into_iter().try_for_each(|x| has_shape("the cache", x, &[lanes, key_heads, capacity, width]))?;
        needs_float(keys).and(same_dtype(keys, values))?;
        let is_own = self.cache.iter().all(|x| x.layout().is_contiguous()) && !keys.shares_storage(values);
        ensure!(is_own && keys.size() > 0, "needs a cache of two contiguous tensors that are not empty");
        let fits = q.size() > 0 && heads.is_multiple_of(key_heads) && queries <= time && rows <= lanes;
        ensure!(
            fits,
            "needs queries that fit keys {:?} and a cache {:?}, got {:?}",
            k.shape(),
            keys.shape(),
            q.shape()
        );
        ensure!(span <= capacity, "span must be at most the capacity, {capacity}, got {span}");
        for numbers in [Some(self.ends), self.counts, self.lanes].into_iter().flatten() {
            has_shape("each of ends, counts and lanes", numbers, &[rows])?;
            let is_plain = numbers.dtype() == DType::I64 && numbers.layout().is_contiguous();
            ensure!(is_plain, "ends, counts and lanes must be contiguous and int64");
        }
        for table in self.table.into_iter().flatten() {
            has_shape("the rotary table", table, &[rows, 1, time, 2, width / 2])?;
            let is_plain = table.dtype() == DType::F32 && table.layout().is_contiguous() && width.is_multiple_of(2);
            ensure!(is_plain, "needs a contiguous float32 rotary table, and heads of even size");
        }
        self.bias.iter().try_for_each(|bias| has_shape("the bias", bias, &[rows, heads, queries, span]))?;
        let is_recorded = Record::new(&[Some(q), Some(k), Some(v)]).is_active();
        ensure!(!is_recorded, "got inputs that require a gradient, which a cache cannot carry. Run inside noGrad()");
        Ok(())
    }
}

fn per_row(numbers: &Tensor) -> Result<Tensor> {
    reshaped(numbers, &[numbers.size(), 1, 1, 1])
}

/// See [`Kernel::CachedAttention`]. No text is longer than `span`.
#[expect(clippy::too_many_arguments, reason = "one kernel does what three ops would")]
fn cached_attention(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    keys: &Tensor,
    values: &Tensor,
    ends: &Tensor,
    counts: Option<&Tensor>,
    lanes: Option<&Tensor>,
    cos: Option<&Tensor>,
    sin: Option<&Tensor>,
    bias: Option<&Tensor>,
    scale: f64,
    window: Option<usize>,
    span: usize,
) -> Result<Tensor> {
    ensure!(cos.is_some() == sin.is_some() && window != Some(0), "needs both cos and sin, and a window of 1 or more");
    let window = window.unwrap_or(usize::MAX);
    let kernel = Kernel::CachedAttention { scale, window };
    let is_fused = keys.device().backend().supports(&kernel, keys.dtype());
    let stays_wide = is_fused && (q.dtype(), keys.dtype()) == (DType::F32, DType::F16);
    let arranged = |x: &Tensor| {
        let x = cast(x, if stays_wide { DType::F32 } else { keys.dtype() })?;
        if x.strides().last() == Some(&1) { Ok(x) } else { contiguous(&x) }
    };
    let (new, table) = ([arranged(q)?, arranged(k)?, arranged(v)?], cos.zip(sin).map(Into::into));
    let step = Step { new, cache: [keys, values], ends, counts, lanes, table, bias: bias.map(arranged).transpose()? };
    step.check(span)?;
    step.cache.iter().for_each(|x| x.storage().bump_version());
    cast(&if is_fused { step.run(&kernel) } else { step.decompose(scale, window, span) }?, q.dtype())
}

/// A number that changes when any of the tensors is written or replaced, or autocast is switched.
/// While it stays, what was computed from them need not be computed again.
fn state_stamp(tensors: &[&Tensor]) -> Result<f64> {
    use std::hash::{DefaultHasher, Hash, Hasher};
    let mut hasher = DefaultHasher::new();
    tensors.iter().for_each(|x| (x.storage().serial(), x.storage().version()).hash(&mut hasher));
    crate::autograd::mode::get().autocast.map(|dtype| dtype as u8).hash(&mut hasher);
    Ok((hasher.finish() >> (u64::BITS - f64::MANTISSA_DIGITS)) as f64)
}

pub const OPS: &[Op] = ops![
    cached_attention(query, key, value, keys, values, ends, counts, lanes, cos, sin, bias, scale, window, span),
    state_stamp(&tensors),
];
