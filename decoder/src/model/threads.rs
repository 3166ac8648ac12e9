//! Who is running, and what threads wait for.

use emb_trace_format::{
    Classes, Event, FaultKind, Level, ObjectId, ObjectType, SiteId, WaitMode, WaitReason,
    WakeResult,
};

use super::{
    Context, Locking, Model, ObjectIx, ObjectUsed, Observer, Operation, Site, Switched, Thread,
    ThreadIx, ThreadState, Wait, Woke,
};
use crate::symbols::is_kernels;

/// The classes whose events block and wake threads without saying so.
pub(super) const IMPLIED_WAKES: Classes = Classes::NOTIFY.with(Classes::WORK);
/// A Cortex-M has no more priority levels than this to nest.
const MAX_NESTING: usize = 256;
const SV_CALL: u32 = 11;
const FAULT_KIND: u32 = Event::Fault {
    kind: FaultKind::Panic,
    address: 0,
    site: SiteId::NONE,
}
.first_kind();

impl Thread {
    /// It is as the firmware image has it.
    pub(super) fn power_up(&mut self, classes: Classes) {
        self.state = ThreadState::Unstarted;
        self.suspended = Some(false);
        self.protection.release();
        if classes.contains(Classes::NOTIFY) {
            self.bits.learn(u32::MAX, 0);
        }
        if classes.contains(Classes::WORK) {
            // A queue that was just forgotten has nothing to contradict.
            let _ = self.queue.idle();
        }
    }
}

impl Model {
    /// Takes who is running from a sync record or a snapshot.
    pub(crate) fn resume(&mut self, thread: ObjectId, exception: u32) {
        if !self.records(Classes::THREAD) {
            return;
        }
        let thread = thread.some().map(|id| self.thread_ix(id));
        // No event tells when `main` becomes the idle thread.
        if self.thread.is_some() && thread != self.thread {
            self.health.contradictions += 1;
        }
        self.thread = thread;
        self.return_to(ObjectId(exception));
    }

    #[inline(always)]
    pub(super) fn update_context(&mut self) {
        self.context = match self.exceptions.last() {
            Some(&(irq, _)) => self.or_its_callback(Context::Interrupt(irq)),
            None => self.thread_context(),
        };
    }

    #[inline(always)]
    fn thread_context(&self) -> Context {
        match self.thread {
            Some(thread) => match self[thread].queue.running_item() {
                Some(item) => Context::Item(item),
                None => Context::Thread(thread),
            },
            None => Context::Main,
        }
    }

    #[inline(always)]
    fn or_its_callback(&self, context: Context) -> Context {
        match self.callback {
            Some((timer, caller)) if caller == context => Context::Timer(timer),
            _ => context,
        }
    }

    /// Who raised an event that names its exception, and whether that is an untraced one.
    pub(super) fn raiser(&mut self, exception: ObjectId, kind: u32) -> (Context, bool) {
        if exception == ObjectId::NONE || exception.0 == SV_CALL {
            return (self.thread_context(), false);
        }
        if is_kernels(exception.0) && kind != FAULT_KIND {
            return (Context::Kernel, false);
        }
        let irq = self.irq_ix(exception);
        self.irqs[irq].untraced = true;
        (self.or_its_callback(Context::Interrupt(irq)), true)
    }

    #[inline(always)]
    pub(super) fn switch(&mut self, next: ObjectId, observer: &mut impl Observer) {
        let to = self.thread_ix(next);
        let from = self.thread.replace(to);
        if !self.records(IMPLIED_WAKES)
            && let Some(from) = from
            && let ThreadState::Ready { .. } = self[from].state
        {
            self.threads[from].state = ThreadState::Unknown;
        }
        let waited = match self[to].state {
            ThreadState::Ready { woken: Some(woken) } => self.since(woken),
            _ => None,
        };
        self.threads[to].state = ThreadState::Ready { woken: None };
        self.update_context();
        observer.switched(self, &Switched { from, to, waited });
    }

    #[inline(always)]
    pub(super) fn enter_interrupt(&mut self, exception: ObjectId, observer: &mut impl Observer) {
        let irq = self.irq_ix(exception);
        if self.exceptions.len() == MAX_NESTING {
            self.health.contradictions += 1;
            self.exceptions.clear();
        }
        let entry = &mut self.irqs[irq];
        (entry.untraced, entry.entered) = (false, true);
        self.exceptions.push((irq, Some(self.now)));
        self.context = Context::Interrupt(irq);
        observer.interrupt_entered(self, irq);
    }

    #[inline(always)]
    pub(super) fn leave_interrupt(&mut self, resumed: ObjectId, observer: &mut impl Observer) {
        let left = self.exceptions.pop();
        self.return_to(resumed);
        if let Some((irq, entered)) = left {
            observer.interrupt_left(self, irq, entered.and_then(|time| self.since(time)));
        }
    }

    #[inline(always)]
    fn return_to(&mut self, exception: ObjectId) {
        if exception == ObjectId::NONE {
            self.exceptions.clear();
        } else {
            let irq = self.irq_ix(exception);
            if self.running_interrupt() != Some(irq) {
                self.exceptions.clear();
                self.exceptions.push((irq, None));
            }
        }
        self.update_context();
    }

    #[inline(always)]
    pub(super) fn wait_from_now(&self, reason: WaitReason, site: SiteId) -> Wait {
        Wait {
            reason,
            object: None,
            mask: 0,
            mode: WaitMode::AnyClear,
            since: Some(self.now),
            site: self.site(site),
        }
    }

    /// The state of a thread in `wait`: unknown if its end would not be recorded.
    #[inline(always)]
    pub(super) fn blocked_in(&self, wait: Wait) -> ThreadState {
        match wait.reason {
            WaitReason::Notify if !self.records(Classes::NOTIFY) => ThreadState::Unknown,
            WaitReason::Work if !self.records(Classes::WORK) => ThreadState::Unknown,
            _ => ThreadState::Blocked(wait),
        }
    }

    #[inline(always)]
    pub(super) fn block(&mut self, wait: Wait, observer: &mut impl Observer) {
        if let Some(thread) = self.thread {
            self.threads[thread].state = self.blocked_in(wait);
            observer.blocked(self, thread, &wait);
        }
    }

    #[inline(always)]
    pub(super) fn block_on(
        &mut self,
        object: ObjectId,
        reason: WaitReason,
        site: SiteId,
        observer: &mut impl Observer,
    ) {
        let object = object.some().map(|id| self.object_ix(id));
        let wait = Wait {
            object,
            ..self.wait_from_now(reason, site)
        };
        self.block(wait, observer);
    }

    #[inline(always)]
    pub(super) fn wake(
        &mut self,
        thread: ThreadIx,
        object: Option<ObjectIx>,
        result: WakeResult,
        context: Context,
        site: Site,
        observer: &mut impl Observer,
    ) {
        let wait = self[thread].wait().copied();
        self.threads[thread].state = ThreadState::Ready {
            woken: Some(self.now),
        };
        let woke = Woke {
            thread,
            wait,
            result,
            object,
            context,
            site,
        };
        observer.woke(self, &woke);
    }

    #[inline(always)]
    pub(super) fn wake_from(
        &mut self,
        thread: ObjectId,
        object: ObjectId,
        result: WakeResult,
        context: Context,
        site: SiteId,
        observer: &mut impl Observer,
    ) {
        let (thread, site) = (self.thread_ix(thread), self.site(site));
        let object = object.some().map(|id| self.object_ix(id));
        if let (Some(index), WakeResult::Satisfied) = (object, result) {
            self.last_use = Some((index, site));
            let locks = self[thread].wait().map(|w| w.reason) == Some(WaitReason::Lock);
            let locking = self[thread].wait().map(|wait| Locking {
                time: self.now,
                site: wait.site,
            });
            let recorded = self.records(Classes::SYNC);
            let object = &mut self.objects[index];
            if recorded && (locks || object.kind == Some(ObjectType::Mutex)) {
                object.kind = Some(ObjectType::Mutex);
                (object.level, object.owner) = (Some(1), Some(Some(thread)));
                object.locking = locking;
            } else if object.kind.is_none() {
                // Another waiter's restatement may have named an owner, and this may be a hand-over.
                object.owner = None;
            }
        }
        self.wake(thread, object, result, context, site, observer);
    }

    #[inline(always)]
    pub(super) fn use_object(
        &mut self,
        object: ObjectId,
        operation: Operation,
        level: Level,
        context: Context,
        site: SiteId,
        observer: &mut impl Observer,
    ) {
        let (index, site) = (self.object_ix(object), self.site(site));
        self.last_use = Some((index, site));
        let object = &mut self.objects[index];
        object.learn(level);
        if level.of != ObjectType::Mutex || level.value == 0 {
            (object.owner, object.locking) = (Some(None), None);
        } else if operation != Operation::Miss {
            object.owner = self.thread.map(Some);
            if (operation, level.value) == (Operation::Get, 1) {
                object.locking = Some(Locking {
                    time: self.now,
                    site,
                });
            }
        }
        let used = ObjectUsed {
            object: index,
            operation,
            level,
            context,
            site,
        };
        observer.object_used(self, &used);
    }

    pub(super) fn exit(&mut self, thread: ObjectId) -> ThreadIx {
        let (index, classes) = (self.thread_ix(thread), self.boot.classes);
        let thread = &mut self.threads[index];
        thread.state = ThreadState::Terminated;
        thread.suspended = Some(false);
        thread.protection.release();
        thread.queue.running = classes.contains(Classes::WORK).then_some(None);
        if classes.contains(Classes::NOTIFY) {
            thread.bits.learn(u32::MAX, 0);
        }
        self.restrained.retain(|&other| other != index);
        self.update_context();
        index
    }

    pub(super) fn apply_lifecycle(&mut self, event: Event) {
        match event {
            Event::ThreadStart {
                thread,
                role,
                priority,
                stack_size,
                ..
            } => {
                let index = self.thread_ix(thread);
                if self.since_boot || self.health.events > self.events_at_gap + 1 {
                    self.belongs_to_kernel(index);
                }
                let thread = &mut self.threads[index];
                thread.role = Some(role);
                thread.state = ThreadState::Ready { woken: None };
                (thread.base_priority, thread.priority) = (Some(priority), Some(priority));
                (thread.stack_size, thread.stack_used) = (Some(stack_size), None);
            }
            Event::ThreadPriority {
                thread,
                base,
                effective,
            } => {
                let thread = self.thread_mut(thread);
                (thread.base_priority, thread.priority) = (Some(base), Some(effective));
            }
            Event::ThreadSuspend { thread, .. } => self.thread_mut(thread).suspended = Some(true),
            Event::ThreadResume { thread, .. } => {
                let now = self.now;
                let thread = self.thread_mut(thread);
                // Time spent suspended is no scheduling delay.
                if thread.suspended != Some(false)
                    && let ThreadState::Ready { woken } = &mut thread.state
                {
                    *woken = thread.suspended.map(|_| now);
                }
                thread.suspended = Some(false);
            }
            _ => {}
        }
    }

    pub(super) fn thread_mut(&mut self, id: ObjectId) -> &mut Thread {
        let thread = self.thread_ix(id);
        &mut self.threads[thread]
    }
}
