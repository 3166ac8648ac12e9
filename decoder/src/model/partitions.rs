//! Partitions: their threads, faults and restarts.

use emb_trace_format::{Classes, Event, Level, ObjectId, ObjectType, PartitionRun, State};

use super::{
    Context, Denial, Incident, Known, Model, Observer, Partition, PartitionFault, PartitionIx,
    ThreadIx,
};

impl Partition {
    pub(super) fn begin_boot(&mut self, from_start: bool) {
        for count in [&mut self.faults, &mut self.restarts, &mut self.denials] {
            count.begin_boot(from_start);
        }
        self.last_fault = from_start.then_some(None);
    }

    pub(super) fn forget(&mut self) {
        (self.run, self.since, self.last_fault) = (None, None, None);
        for count in [&mut self.faults, &mut self.restarts, &mut self.denials] {
            count.is_exact = false;
        }
    }
}

impl Model {
    /// The partition in which `context` runs; absent for the kernel.
    pub fn partition_of(&self, context: Context) -> Known<Option<PartitionIx>> {
        match context {
            Context::Unknown => None,
            Context::Thread(thread) => self[thread].protection.partition,
            Context::Item(item) => self[self[item].queue?].protection.partition,
            Context::Main | Context::Kernel | Context::Interrupt(_) | Context::Timer(_) => {
                Some(None)
            }
        }
    }

    /// The name of that partition, or `kernel`.
    pub fn partition_name(&self, context: Context) -> Known<&str> {
        Some((self.partition_of(context)?).map_or("kernel", |partition| &self[partition].name))
    }

    /// Whether the trace has named any partition.
    pub fn has_partitions(&self) -> bool {
        self.partitions.of_all_builds().next().is_some()
    }

    /// The threads that are known to belong to `partition`.
    pub fn threads_of(&self, partition: PartitionIx) -> impl Iterator<Item = ThreadIx> {
        (self.threads.of_all_builds())
            .filter(move |(_, thread)| thread.protection.partition == Some(Some(partition)))
            .map(|(index, _)| index)
    }

    pub(super) fn new_partition(&self, id: ObjectId) -> Partition {
        let mut partition = Partition {
            id,
            build_id: self.boot.build_id,
            name: self.label(id),
            ..Partition::default()
        };
        partition.begin_boot(self.since_boot);
        partition
    }

    /// No record has given `thread` a partition, where one would have come just before.
    pub(super) fn belongs_to_kernel(&mut self, thread: ThreadIx) {
        self.threads[thread]
            .protection
            .partition
            .get_or_insert(None);
    }

    pub(super) fn apply_partition(&mut self, event: Event, observer: &mut impl Observer) {
        if let Some(incident) = self.change_partition(event) {
            observer.incident(self, &incident);
        }
    }

    #[inline(never)]
    fn change_partition(&mut self, event: Event) -> Option<Incident> {
        match event {
            Event::PartitionThread { partition, thread } => {
                let partition = self.enrol(thread, partition);
                self.partitions[partition].run = Some(PartitionRun::Running);
                None
            }
            Event::PartitionFault {
                partition,
                thread,
                kind,
                pc,
                address,
                consumed,
                site,
            } => {
                let index = self.change_run(partition, PartitionRun::Stopped);
                let thread = thread.some().map(|id| self.thread_ix(id));
                let fault = PartitionFault {
                    kind,
                    thread,
                    item: thread.and_then(|thread| self[thread].queue.running_item()),
                    pc,
                    address,
                    consumed: consumed.0,
                    site: self.site(site),
                    time: Some(self.now),
                };
                self.partitions[index].faults.add_one();
                self.partitions[index].last_fault = Some(Some(fault));
                Some(Incident::Faulted(index, fault))
            }
            Event::PartitionStop { partition, site } => {
                let index = self.change_run(partition, PartitionRun::Stopped);
                Some(Incident::Stopped(index, self.site(site)))
            }
            Event::PartitionRestart {
                partition,
                generation,
                site,
            } => {
                let index = self.change_run(partition, PartitionRun::Running);
                self.partitions[index].restarts.restate(generation);
                Some(Incident::Restarted(index, self.site(site)))
            }
            Event::Denial {
                partition,
                handle,
                reason,
                right,
                site,
            } => {
                let index = partition.some().map(|id| self.partition_ix(id));
                if let Some(index) = index {
                    self.partitions[index].denials.add_one();
                }
                let site = self.site(site);
                let denial = Denial {
                    reason,
                    handle,
                    right,
                    site,
                };
                Some(Incident::Denied(index, denial))
            }
            Event::ObjectReset { object, level } => {
                self.reset(object, level);
                None
            }
            _ => None,
        }
    }

    pub(super) fn enrol(&mut self, thread: ObjectId, partition: ObjectId) -> PartitionIx {
        let partition = self.partition_ix(partition);
        self.thread_mut(thread).protection.partition = Some(Some(partition));
        partition
    }

    fn change_run(&mut self, partition: ObjectId, run: PartitionRun) -> PartitionIx {
        let index = self.partition_ix(partition);
        let partition = &mut self.partitions[index];
        (partition.run, partition.since) = (Some(run), Some(self.now));
        index
    }

    /// What the trace has not named yet stays unnamed: a restart resets objects that are never used.
    fn reset(&mut self, id: ObjectId, level: Level) {
        let records = |class| self.boot.classes.contains(class);
        if let Some(object) = self.objects.find(id) {
            let object = &mut self.objects[object];
            object.kind = Some(level.of);
            object.level = records(Classes::SYNC).then_some(level.value);
            object.owner = records(Classes::SYNC).then_some(None);
            object.binding = records(Classes::NOTIFY).then_some(None);
        }
        if let Some(thread) = self.threads.find(id) {
            let thread = &mut self.threads[thread];
            thread.queue.forget();
            thread.power_up(self.boot.classes);
        }
        if level.of == ObjectType::Work {
            let item = self.items.find(id);
            if let Some(item) = item {
                self.items[item].timer = records(super::TIMERS).then_some(None);
            }
            self.unqueue(item);
        }
    }

    pub(super) fn restate_partition(&mut self, state: &State) {
        let State::Partition {
            partition,
            state: run,
            generation,
            faults,
            denials,
            thread,
            kind,
            pc,
            address,
            consumed,
            site,
        } = *state
        else {
            return;
        };
        let fault = (faults > 0).then(|| PartitionFault {
            kind,
            thread: thread.some().map(|id| self.thread_ix(id)),
            item: None,
            pc,
            address,
            consumed: consumed.0,
            site: self.site(site),
            time: None,
        });
        let index = self.partition_ix(partition);
        let partition = &mut self.partitions[index];
        self.health.contradictions += u64::from(partition.run.is_some_and(|known| known != run));
        partition.run = Some(run);
        // What the events have shown is richer: it has the time and the handler.
        partition.last_fault = partition.last_fault.or(Some(fault));
        partition.faults.restate(faults);
        partition.restarts.restate(generation);
        partition.denials.restate(denials);
    }
}
