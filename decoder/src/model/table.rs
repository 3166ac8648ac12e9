//! Dense indices for the sparse ids in a trace, so that per-event work is an array access.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

/// A position in a [`Table`]. It stays valid for the life of its model, across boots.
pub trait Ix: Copy {
    /// The position.
    fn index(self) -> usize;
    /// The index at a position.
    fn at(index: usize) -> Self;
}

macro_rules! indices {
    ($($(#[$doc:meta])* $name:ident;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u16);

        impl Ix for $name {
            #[inline(always)]
            fn index(self) -> usize {
                self.0.into()
            }

            #[inline(always)]
            fn at(index: usize) -> Self {
                Self(index as u16)
            }
        }
    )+};
}

indices! {
    /// A thread, or the work queue that it runs.
    ThreadIx;
    /// A work item, delayed item or timer.
    ItemIx;
    /// Something that threads wait on.
    ObjectIx;
    /// An interrupt or other exception.
    IrqIx;
    /// A partition other than the kernel.
    PartitionIx;
    /// A share of the processor.
    ShareIx;
}

/// A map from integer keys to positions, for the few lookups that each event needs.
#[derive(Clone, Debug)]
pub struct Interner {
    /// Each key with its position plus one. At most a quarter are in use, so probes are short.
    slots: Vec<(u64, u32)>,
    used: usize,
}

impl Default for Interner {
    fn default() -> Self {
        Self {
            slots: vec![(0, 0); 16],
            used: 0,
        }
    }
}

impl Interner {
    /// The position stored for `key`.
    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<usize> {
        (self.slots[self.slot(key)].1 as usize).checked_sub(1)
    }

    /// Stores the position of a new key.
    pub fn insert(&mut self, key: u64, position: usize) {
        self.used += 1;
        if self.used * 4 > self.slots.len() {
            let larger = vec![(0, 0); self.slots.len() * 2];
            for entry in std::mem::replace(&mut self.slots, larger) {
                if entry.1 != 0 {
                    let slot = self.slot(entry.0);
                    self.slots[slot] = entry;
                }
            }
        }
        let slot = self.slot(key);
        self.slots[slot] = (key, position as u32 + 1);
    }

    #[inline(always)]
    fn slot(&self, key: u64) -> usize {
        let mask = self.slots.len() - 1;
        let mixed = (key ^ key >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut slot = (mixed >> 36) as usize & mask;
        while self.slots[slot].0 != key && self.slots[slot].1 != 0 {
            slot = (slot + 1) & mask;
        }
        slot
    }
}

/// All entities of one kind, in the order in which the trace first named them.
#[derive(Clone, Debug)]
pub struct Table<I, T> {
    entries: Vec<T>,
    /// Entries before this one belong to firmware that has been replaced.
    first_current: usize,
    by_id: Interner,
    index: PhantomData<I>,
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            first_current: 0,
            by_id: Interner::default(),
            index: PhantomData,
        }
    }
}

impl<I: Ix, T> Table<I, T> {
    /// The entities of the firmware that is running.
    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.of_all_builds().skip(self.first_current)
    }

    /// Those, and the entities of builds that ran earlier in the capture.
    pub fn of_all_builds(&self) -> impl Iterator<Item = (I, &T)> {
        (self.entries.iter().enumerate()).map(|(index, entry)| (I::at(index), entry))
    }

    /// The entity with this id in the running firmware, if the trace has named it.
    #[inline(always)]
    pub fn find(&self, id: emb_trace_format::ObjectId) -> Option<I> {
        self.by_id.get(id.0.into()).map(I::at)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries[self.first_current..].iter_mut()
    }

    /// Returns `None` if the table is full.
    pub(super) fn add(&mut self, id: emb_trace_format::ObjectId, entry: T) -> Option<I> {
        let index = self.entries.len();
        (index < usize::from(u16::MAX)).then(|| {
            self.entries.push(entry);
            self.by_id.insert(id.0.into(), index);
            I::at(index)
        })
    }

    /// From now on ids mean other things.
    pub(super) fn retire(&mut self) {
        self.first_current = self.entries.len();
        self.by_id = Interner::default();
    }
}

impl<I: Ix, T> Index<I> for Table<I, T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: I) -> &T {
        &self.entries[index.index()]
    }
}

impl<I: Ix, T> IndexMut<I> for Table<I, T> {
    #[inline(always)]
    fn index_mut(&mut self, index: I) -> &mut T {
        &mut self.entries[index.index()]
    }
}

/// An analysis's own data for each entity of one kind. It grows as entities appear.
#[derive(Clone, Debug)]
pub struct Per<I, T>(Vec<T>, PhantomData<I>);

impl<I, T> Default for Per<I, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<I: Ix, T: Default> Per<I, T> {
    /// The data for `index`, which starts as the default.
    #[inline(always)]
    pub fn at(&mut self, index: I) -> &mut T {
        if index.index() >= self.0.len() {
            self.grow(index.index());
        }
        &mut self.0[index.index()]
    }

    /// The data for `index`, if there is any yet.
    #[inline(always)]
    pub fn get(&self, index: I) -> Option<&T> {
        self.0.get(index.index())
    }

    /// All of it.
    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        (self.0.iter().enumerate()).map(|(index, entry)| (I::at(index), entry))
    }

    /// All of it, to change.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (I, &mut T)> {
        (self.0.iter_mut().enumerate()).map(|(index, entry)| (I::at(index), entry))
    }

    #[cold]
    fn grow(&mut self, index: usize) {
        self.0.resize_with(index + 1, T::default);
    }
}
