//! Devices: a back end with its buffer pool, and each thread's list of them.

use super::pool::{MemoryStats, Pool, size_class};
use super::{Backend, Buffer, builtin};
use crate::error::{Error, Result};
use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;

#[derive(Clone)]
pub struct Device(Rc<State>);

struct State {
    name: String,
    backend: Box<dyn Backend>,
    pool: RefCell<Pool>,
    capacity: Cell<usize>,
    reclaim_above: Cell<usize>,
}

/// Why a device asks the host to drop the tensors that it no longer reaches.
#[derive(Clone, Copy, PartialEq)]
pub enum Pressure {
    /// An allocation of this many bytes would pass the mark set by [`Device::reclaim_above`].
    Growing(usize),
    /// An allocation failed.
    Exhausted,
}

type Reclaimer = fn(&Device, Pressure) -> Result<()>;

thread_local! {
    static DEVICES: RefCell<Vec<Device>> =
        RefCell::new(builtin::devices().into_iter().map(|(name, backend)| Device::new(&name, backend)).collect());
    static DEFAULT: RefCell<Device> = RefCell::new(Device::cpu());
    static RECLAIMER: Cell<Reclaimer> = const { Cell::new(|_, _| Ok(())) };
}

/// Installs this thread's garbage collector. It runs inside allocations, with no pool borrowed.
pub fn set_reclaimer(reclaimer: Reclaimer) {
    RECLAIMER.set(reclaimer);
}

impl Device {
    pub(crate) fn new(name: &str, backend: Box<dyn Backend>) -> Device {
        let unlimited = Cell::new(usize::MAX);
        let (capacity, reclaim_above) = (unlimited.clone(), unlimited);
        Device(Rc::new(State { name: name.into(), backend, pool: RefCell::default(), capacity, reclaim_above }))
    }

    /// Adds a device to the end of this thread's list, for good. No other may have its name.
    pub fn register(name: &str, backend: Box<dyn Backend>) -> Device {
        let device = Device::new(name, backend);
        DEVICES.with_borrow_mut(|devices| devices.push(device.clone()));
        device
    }

    pub fn all() -> Vec<Device> {
        DEVICES.with_borrow(Vec::clone)
    }

    /// Gives this thread another list, and returns the one that it had.
    pub fn replace_all(devices: Vec<Device>) -> Vec<Device> {
        DEVICES.replace(devices)
    }

    pub fn cpu() -> Device {
        DEVICES.with_borrow(|devices| devices[0].clone())
    }

    /// Finds `cpu`, `cuda:1` and the like. Index 0 may be left out.
    pub fn named(name: &str) -> Option<Device> {
        let name = name.strip_suffix(":0").unwrap_or(name);
        DEVICES.with_borrow(|devices| devices.iter().find(|device| device.name() == name).cloned())
    }

    /// The first real GPU, or else the CPU.
    pub fn best() -> Device {
        Self::all().into_iter().find(|device| !device.backend().is_software()).unwrap_or_else(Device::cpu)
    }

    pub fn names() -> Vec<String> {
        Self::all().iter().map(Device::to_string).collect()
    }

    /// Its place in [`Device::all`].
    pub fn number(&self) -> usize {
        DEVICES.with_borrow(|devices| devices.iter().position(|device| device == self).unwrap_or_default())
    }

    /// Where new tensors go.
    pub fn current() -> Device {
        DEFAULT.with_borrow(Device::clone)
    }

    pub fn make_current(&self) {
        DEFAULT.set(self.clone());
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    pub fn stats(&self) -> MemoryStats {
        self.0.pool.borrow().stats
    }

    /// Refuses to hold more than `bytes`. An operating system that overcommits would grant more, then kill the process.
    pub fn set_capacity(&self, bytes: usize) {
        self.0.capacity.set(bytes);
    }

    pub fn reclaim_above(&self, live_bytes: usize) {
        self.0.reclaim_above.set(live_bytes);
    }

    /// Has the host drop the tensors that it no longer reaches.
    pub fn collect_garbage(&self) -> Result<()> {
        RECLAIMER.get()(self, Pressure::Growing(0))
    }

    pub fn empty_cache(&self) {
        self.0.pool.borrow_mut().shrink_to(self.backend(), 0);
    }

    /// Takes every cached buffer out of the pool. Each is live until it is released.
    pub fn take_cached(&self) -> Vec<Buffer> {
        self.0.pool.borrow_mut().reuse_all()
    }

    /// Keeps parts of live buffers in the cache while `work` runs. Meanwhile the back end must free nothing.
    pub fn lending<R>(&self, parts: &[Buffer], work: impl FnOnce() -> R) -> R {
        /// Takes them back even if `work` panics.
        struct Loan<'a>(&'a Device, &'a [Buffer]);
        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                self.1.iter().for_each(|&part| self.0.0.pool.borrow_mut().withdraw(part));
            }
        }
        parts.iter().for_each(|&part| self.release(part));
        let _loan = Loan(self, parts);
        work()
    }

    #[inline]
    pub(crate) fn allocate(&self, needed: usize) -> Result<Buffer> {
        let (bin, bytes) = size_class(needed);
        if self.stats().live_bytes + bytes > self.0.reclaim_above.get() && bytes <= self.0.capacity.get() {
            RECLAIMER.get()(self, Pressure::Growing(bytes))?;
        }
        let reused = self.0.pool.borrow_mut().reuse(bin);
        reused.map_or_else(|| self.allocate_anew(bytes, needed), Ok)
    }

    #[cold]
    fn allocate_anew(&self, bytes: usize, needed: usize) -> Result<Buffer> {
        self.backend().check_size(needed)?;
        let grow = || {
            let fits = self.0.pool.borrow_mut().make_room(self.backend(), bytes, self.0.capacity.get());
            // The pool is not borrowed meanwhile: a user's `allocate` may free a tensor.
            let buffer = fits.then(|| self.backend().allocate(bytes))??;
            Some(self.0.pool.borrow_mut().count_as_live(buffer))
        };
        if let Some(buffer) = grow() {
            return Ok(buffer);
        }
        if bytes <= self.0.capacity.get() {
            RECLAIMER.get()(self, Pressure::Exhausted)?;
            self.empty_cache();
        }
        if let Some(buffer) = grow() {
            return Ok(buffer);
        }
        // A GPU that has failed refuses memory too, and this says why.
        self.backend().synchronize()?;
        Err(Error::OutOfMemory { device: self.to_string(), needed, live: self.stats().live_bytes })
    }

    #[inline]
    pub(crate) fn release(&self, buffer: Buffer) {
        self.0.pool.borrow_mut().release(buffer);
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.pool.get_mut().shrink_to(&*self.backend, 0);
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
