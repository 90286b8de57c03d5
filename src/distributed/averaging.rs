//! Averages a model's gradients over the ranks, from hooks on its parameters.
//!
//! Gradients go into flat buckets, the last parameters first, as backward reaches them in about that order. A bucket
//! leaves as soon as it and all before it are full, so every rank sends the same buckets in the same order.

use crate::autograd::copy::to_vec;
use crate::autograd::hooks::{self, Accumulation, Hook, PassState};
use crate::autograd::{GradSlot, Tensor};
use crate::backend::{Array, Collective, Input, Kernel, Map, ReduceOp, collective, dispatch, recording, store, watch};
use crate::error::Result;
use crate::tensor::{Layout, Scalar, Shape};
use crate::{ops, program};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};

/// The first is small, so that the network has work early.
const BUCKET_BYTES: [usize; 2] = [1 << 20, 25 << 20];
/// Each gradient starts at a multiple of this many elements, for the sake of wide reads.
const ALIGNMENT: usize = 16;

/// A model whose parameters are kept the same on all ranks.
struct Replica {
    /// The key of its hooks.
    number: u64,
    parameters: Vec<(Weak<GradSlot>, Shape)>,
    is_paused: Cell<bool>,
}

thread_local! {
    static REPLICAS: RefCell<Vec<Replica>> = const { RefCell::new(Vec::new()) };
}

impl Replica {
    /// A paused replica has no hooks, which is also how `compile` tells the two states apart.
    fn set_paused(&self, is_paused: bool) {
        self.is_paused.set(is_paused);
        for slot in self.parameters.iter().filter_map(|(slot, _)| slot.upgrade()) {
            let address = Rc::as_ptr(&slot);
            let hook = move |pass: &mut Accumulation, gradient: Option<&Tensor>| {
                pass.state(|pass| Averaging::begin(&pass.leaves))?.take(address, gradient)
            };
            slot.hooks.set(self.number, (!is_paused).then(|| Hook::Accumulation(Rc::new(hook))));
        }
    }
}

/// Gives a number for [`pause`]. A parameter belongs to the latest replica that lists it.
pub fn replicate(tensors: &[&Tensor]) -> u64 {
    let parameters: Vec<_> = tensors.iter().map(|x| (Rc::downgrade(x.slot()), x.shape().into())).collect();
    let number = hooks::next_key();
    REPLICAS.with_borrow_mut(|replicas| {
        let is_kept = |slot: &Weak<_>| slot.strong_count() > 0 && !parameters.iter().any(|(new, _)| slot.ptr_eq(new));
        for older in replicas.iter_mut() {
            older.parameters.retain(|(slot, _)| is_kept(slot));
            tensors.iter().for_each(|x| x.slot().hooks.set(older.number, None));
        }
        replicas.retain(|older| !older.parameters.is_empty());
        replicas.push(Replica { number, parameters, is_paused: Cell::new(false) });
    });
    pause(number, false);
    number
}

/// While a replica is paused, its gradients add up on each rank by themselves.
pub fn pause(number: u64, is_paused: bool) {
    REPLICAS.with_borrow(|all| all.iter().filter(|one| one.number == number).for_each(|one| one.set_paused(is_paused)));
}

struct Member {
    slot: Rc<GradSlot>,
    bucket: usize,
    /// Its place in the bucket.
    layout: Layout,
    /// Whether this rank has a gradient for it. `None` until that is known.
    is_used: Option<bool>,
}

struct Bucket {
    /// The gradients, and then for each member whether any rank used it.
    values: Array,
    members: std::ops::Range<usize>,
    unfilled: usize,
}

/// The averaging that one backward pass does.
struct Averaging {
    members: Vec<Member>,
    by_slot: HashMap<*const GradSlot, usize>,
    buckets: Vec<Bucket>,
    started: usize,
    ranks: f64,
}

impl Averaging {
    /// For the replicas of which backward will reach some parameter, in `reached`.
    fn begin(reached: &[Rc<GradSlot>]) -> Result<Averaging> {
        let reached: std::collections::HashSet<_> = reached.iter().map(Rc::as_ptr).collect();
        let is_reached = |one: &&Replica| {
            !one.is_paused.get() && one.parameters.iter().any(|(slot, _)| reached.contains(&slot.as_ptr()))
        };
        let trained = |(slot, shape): &(Weak<GradSlot>, Shape)| {
            Some((slot.upgrade().filter(|slot| !slot.is_frozen())?, shape.clone()))
        };
        let parameters: Vec<_> = REPLICAS.with_borrow(|all| {
            all.iter().filter(is_reached).flat_map(|one| &one.parameters).filter_map(trained).rev().collect()
        });
        let ranks = collective::group()?.size as f64;
        let mut averaging =
            Averaging { members: Vec::new(), by_slot: HashMap::new(), buckets: Vec::new(), started: 0, ranks };
        let mut rest = parameters.into_iter().peekable();
        while let Some((device, dtype)) = rest.peek().map(|(slot, _)| slot.target()) {
            let (bucket, first, mut length) = (averaging.buckets.len(), averaging.members.len(), 0);
            let capacity = BUCKET_BYTES[bucket.min(1)] / dtype.compute().bytes();
            while let Some((slot, shape)) =
                rest.next_if(|(slot, _)| length < capacity && slot.target() == (device.clone(), dtype))
            {
                let layout = Layout { offset: length, ..Layout::contiguous(&shape) };
                length += layout.size().next_multiple_of(ALIGNMENT);
                averaging.by_slot.insert(Rc::as_ptr(&slot), averaging.members.len());
                averaging.members.push(Member { slot, bucket, layout, is_used: None });
            }
            let members = first..averaging.members.len();
            let values = Array::empty(&[length + members.len()], dtype.compute(), &device)?;
            averaging.buckets.push(Bucket { values, unfilled: members.len(), members });
            store(Input::Scalar(Scalar::Int(1)), &averaging.buckets[bucket].flags())?;
        }
        averaging.fill_where(|member| !reached.contains(&Rc::as_ptr(&member.slot)))?;
        Ok(averaging)
    }

    /// Takes a leaf's whole gradient, and says whether that leaf is one of its own.
    fn take(&mut self, slot: *const GradSlot, gradient: Option<&Tensor>) -> Result<bool> {
        let Some(&index) = self.by_slot.get(&slot) else { return Ok(false) };
        self.fill(index, gradient.map(Tensor::array)).map(|()| true)
    }

    fn fill_where(&mut self, is_due: impl Fn(&Member) -> bool) -> Result<()> {
        (0..self.members.len())
            .try_for_each(|index| if is_due(&self.members[index]) { self.fill(index, None) } else { Ok(()) })
    }

    /// What `grad` holds already goes too. It is the same on all ranks, or else was gathered during a pause.
    fn fill(&mut self, index: usize, gradient: Option<&Array>) -> Result<()> {
        let member = &mut self.members[index];
        let (bucket, earlier) = (&mut self.buckets[member.bucket], member.slot.grad());
        let (zero, share) = (Input::Scalar(Scalar::Int(0)), Input::Scalar(Scalar::Number(1.0 / self.ranks)));
        let [new, old] = [gradient, earlier.as_ref()].map(|term| term.map_or(zero, Input::Array));
        let map = Map::new(program!(|new, old, share| [(new + old) * share]), bucket.values.dtype());
        dispatch(&Kernel::Map(map), &[new, old, share], &[Some(&bucket.values.view(member.layout.clone()))])?;
        member.is_used = Some(gradient.is_some() || earlier.is_some());
        if member.is_used == Some(false) {
            store(zero, &bucket.flag(index))?;
        }
        bucket.unfilled -= 1;
        while let Some(bucket) = self.buckets.get(self.started).filter(|bucket| bucket.unfilled == 0) {
            bucket.run(Collective::StartReduce(ReduceOp::Sum))?;
            self.started += 1;
        }
        Ok(())
    }
}

impl PassState for Averaging {
    /// Waits for the sums, and gives each parameter its average. One that no rank used keeps no gradient.
    fn finish(mut self: Box<Self>) -> Result<()> {
        self.fill_where(|member| member.is_used.is_none())?;
        self.started = 0;
        self.buckets.iter().try_for_each(|bucket| bucket.run(Collective::FinishReduce))?;
        for (index, member) in self.members.iter().enumerate() {
            let bucket = &self.buckets[member.bucket];
            if member.is_used == Some(true) || is_used_elsewhere(&bucket.flag(index).into())? {
                member.slot.replace_values(bucket.values.view(member.layout.clone()))?;
            }
        }
        Ok(())
    }
}

/// After an error, the buckets that have left must not go back to the pool while NCCL is writing to them.
impl Drop for Averaging {
    fn drop(&mut self) {
        let finish = |bucket: &Bucket| bucket.run(Collective::FinishReduce);
        _ = self.buckets[..self.started]
            .iter()
            .filter(|bucket| !bucket.values.device().backend().is_software())
            .try_for_each(finish);
    }
}

fn is_used_elsewhere(flag: &Tensor) -> Result<bool> {
    let is_used = watch::unwatched(|| to_vec::<f64>(flag))?[0] != 0.0;
    if recording::is_on() {
        let message = "whether another rank uses a parameter that this one does not has changed, which a replay cannot \
             follow. Use every parameter on every rank, or leave the step uncompiled";
        ops::require(&if is_used { ops::ne(flag, 0.into()) } else { ops::eq(flag, 0.into()) }?, message)?;
    }
    Ok(is_used)
}

impl Bucket {
    fn flags(&self) -> Array {
        self.values.view(self.values.layout().slice(0, self.values.size() - self.members.len(), self.members.len(), 1))
    }

    fn flag(&self, member: usize) -> Array {
        self.values.view(self.flags().layout().select(0, member - self.members.start))
    }

    fn run(&self, collective: Collective) -> Result<()> {
        dispatch(&Kernel::Collective(collective), &[], &[Some(&self.values)])
    }
}
