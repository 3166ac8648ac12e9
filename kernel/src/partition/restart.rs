//! Restarting a partition while the rest runs on.
#![allow(unsafe_code)]

use core::ptr;

use emb_trace_format::{Event, PartitionRun};

use super::tables::{self, Declared, Entry};
use super::{Partition, capability};
use crate::lock::{Locked, locked, masked};
use crate::time::clock;
use crate::trace::{self, Site, Traced};
use crate::{Context, Error, Result, WorkQueue, port, watchdog};

impl Partition {
    /// Does what [`Self::stop`] does, puts its memory, objects and capabilities back as they were at
    /// boot, and starts its entry threads. Other partitions' capabilities for its objects are stale
    /// until they [`renew`](super::renew) them.
    ///
    /// It takes time in proportion to the partition's memory, in the caller's thread and preemptibly.
    ///
    /// # Errors
    /// [`Error::Busy`] if another thread is restarting it.
    #[track_caller]
    pub fn restart(&'static self, cx: &Context) -> Result {
        let site = Site::caller();
        if masked(|lock| self.state(lock).restarting.replace(true)) {
            return Err(Error::Busy);
        }
        self.stop(cx);
        // SAFETY: they are the description's, and none of the partition's threads exists.
        unsafe { tables::load(self.description.memory, self.description.image) };
        for object in self.description.objects {
            locked(|lock| {
                // A call from outside that was past its check at the stop may have used it since.
                object.detach(lock);
                // SAFETY: its memory is restored and its threads have ended, and it was just detached.
                unsafe { object.reset(lock) };
            });
        }
        masked(|lock| self.state(lock).generation.update(|it| it.wrapping_add(1)));
        self.fill_table();
        self.prepare_entries();
        locked(|lock| {
            let state = self.state(lock);
            state.run.set(PartitionRun::Running);
            state.restarting.set(false);
            state.restarted_at.set(Some(clock::now(lock)));
            trace::record(lock, || Event::PartitionRestart {
                partition: self.id(lock),
                generation: state.generation.get(),
                site: site.id(lock),
            });
            watchdog::restart(lock, self.description.memory);
            self.start_entries(lock, site);
        });
        Ok(())
    }

    fn entries(&self) -> impl Iterator<Item = (&Entry, &'static Declared)> {
        self.description.entries.iter().filter_map(|entry| {
            let handle = ptr::from_ref(entry.thread).addr();
            Some((entry, masked(|lock| capability::declared(lock, handle))?))
        })
    }

    /// The slow half of starting the entry threads, which needs no lock.
    pub(super) fn prepare_entries(&self) {
        for (entry, declared) in self.entries() {
            let claim = |thread: &'static crate::Thread| {
                Some((thread, thread.claim(entry.stack, Site::NONE).ok()?))
            };
            let Some((thread, stack)) = declared.thread().and_then(claim) else {
                panic!(
                    "system.toml: {} starts a thread twice, or two on one stack",
                    self.name()
                );
            };
            stack.fill();
            let saved = port::prepare_thread(thread, stack);
            masked(|lock| thread.state(lock).saved.set(saved));
        }
    }

    /// Starts them together, so that none can fault while another is half started.
    pub(super) fn start_entries(&self, lock: Locked<'_>, site: Site) {
        for (entry, declared) in self.entries() {
            let Some(thread) = declared.thread() else {
                continue;
            };
            let state = thread.state(lock);
            state.queue.set(declared.queue());
            let function = entry.function.unwrap_or(WorkQueue::serve);
            thread.enter(lock, entry.stack.region, state.saved.get(), function, site);
        }
    }
}
