//! The tensors that JS holds. Each JS `Tensor` has a handle to a slot here, and the slot watches the JS object.
//!
//! The slots mirror V8's generations: a minor collection can only have freed the objects of young ones.

use super::host::{Host, Weak};
use crate::autograd::Tensor;
use crate::error::Result;
use std::cell::RefCell;

/// A slot's number, from 1. A slot is reused only once its object is dead, or JS has freed it and so forgotten the
/// handle. No object can therefore name another's tensor.
pub type Handle = u32;

struct Entry {
    handle: Handle,
    object: Weak,
    minors_survived: u8,
    /// `compile` freed the tensor, but its object still has the handle.
    is_revoked: bool,
    /// How many tensors were inserted before it.
    number: u64,
}

#[derive(Default)]
pub struct Store {
    slots: Vec<Option<Tensor>>,
    vacant: Vec<Handle>,
    young: Vec<Entry>,
    old: Vec<Entry>,
    pub inserted: u64,
    /// How often arguments have been read. It stands still in an idle program.
    pub calls: u64,
    /// Results that wait for JS to make their objects, the next one last.
    pub waiting: Vec<Option<Tensor>>,
}

/// What has outlived the young generation, and so needs a major collection to be freed.
#[derive(Clone, Copy, Default)]
pub struct Promoted {
    pub tensors: usize,
    pub bytes: usize,
}

thread_local! {
    static STORE: RefCell<Store> = RefCell::default();
}

/// `work` must not allocate a tensor or run JS.
#[inline]
pub fn with<R>(work: impl FnOnce(&mut Store) -> R) -> R {
    STORE.with_borrow_mut(work)
}

impl Store {
    #[inline(always)]
    pub fn insert(&mut self, tensor: Tensor, object: Weak) -> Handle {
        let handle = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as Handle
        });
        tensor.storage().expose();
        tensor.mark_as_seen();
        self.slots[handle as usize - 1] = Some(tensor);
        self.young.push(Entry { handle, object, minors_survived: 0, is_revoked: false, number: self.inserted });
        self.inserted += 1;
        handle
    }

    #[inline]
    pub fn slot(&mut self, handle: Handle) -> Option<&mut Option<Tensor>> {
        self.slots.get_mut((handle as usize).wrapping_sub(1))
    }

    #[inline]
    pub fn get(&mut self, handle: Handle) -> Result<&Tensor> {
        self.slot(handle).and_then(|slot| slot.as_ref()).ok_or_else(|| {
            invalid!(
                "needs a live tensor, got one that was freed by free(), by `using`, or at the end of a scope(), \
                 or one that a compiled function made and did not return"
            )
        })
    }

    /// Frees the tensors inserted since `inserted` was `first`, but not those in `kept`.
    pub fn free_since(&mut self, first: u64, kept: &[Handle]) {
        let kept: std::collections::HashSet<_> = kept.iter().collect();
        for entry in self.young.iter_mut().chain(&mut self.old) {
            if entry.number >= first && !kept.contains(&entry.handle) {
                entry.is_revoked |= self.slots[entry.handle as usize - 1].take().is_some();
            }
        }
    }

    /// Whether a young tensor is held by JS alone, and so not by the running op.
    pub fn may_have_young_garbage(&self) -> bool {
        self.young
            .iter()
            .any(|entry| self.slots[entry.handle as usize - 1].as_ref().is_some_and(Tensor::has_one_holder))
    }

    pub fn young_count(&self) -> usize {
        self.young.len()
    }

    pub fn tensor_count(&self) -> usize {
        self.slots.iter().flatten().count()
    }

    /// Drops the tensors whose objects a collection has freed.
    pub fn sweep(&mut self, host: Host, major: bool) -> Promoted {
        let mut entries = std::mem::take(&mut self.young);
        if major {
            entries.append(&mut self.old);
        }
        let mut promoted = Promoted::default();
        let mut survivors = Vec::new();
        // Newest first, so that the oldest buffers, which the next step asks for first, end up on top of the pool.
        for mut entry in entries.drain(..).rev() {
            if !self.is_needed(host, &entry) {
                self.recycle(host, entry);
                continue;
            }
            entry.minors_survived = entry.minors_survived.saturating_add(1);
            if major || entry.minors_survived >= 2 {
                let owner = self.slots[entry.handle as usize - 1].as_ref().filter(|tensor| !tensor.is_view());
                promoted.tensors += 1;
                promoted.bytes += owner.map_or(0, |tensor| tensor.storage().buffer().bytes);
                self.old.push(entry);
            } else {
                survivors.push(entry);
            }
        }
        entries.append(&mut survivors);
        self.young = entries;
        promoted
    }

    /// Drops the tensors whose objects V8 has freed of its own accord. The others stay in their generations.
    pub fn sweep_unasked(&mut self, host: Host) {
        let [young, old] = [std::mem::take(&mut self.young), std::mem::take(&mut self.old)].map(|entries| {
            let (needed, dead): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| self.is_needed(host, entry));
            dead.into_iter().for_each(|entry| self.recycle(host, entry));
            needed
        });
        (self.young, self.old) = (young, old);
    }

    #[inline]
    fn is_needed(&self, host: Host, entry: &Entry) -> bool {
        (entry.is_revoked || self.slots[entry.handle as usize - 1].is_some()) && host.is_alive(&entry.object)
    }

    #[inline]
    fn recycle(&mut self, host: Host, entry: Entry) {
        self.slots[entry.handle as usize - 1] = None;
        self.vacant.push(entry.handle);
        host.forget(entry.object);
    }

    /// Every tensor, with its JS object.
    pub fn tensors(&self) -> impl Iterator<Item = (&Tensor, &Weak)> {
        let entries = self.young.iter().chain(&self.old);
        entries.filter_map(|entry| Some((self.slots[entry.handle as usize - 1].as_ref()?, &entry.object)))
    }

    pub fn clear(&mut self, host: Host) {
        let Store { young, old, .. } = std::mem::take(self);
        young.into_iter().chain(old).for_each(|entry| host.forget(entry.object));
    }
}
