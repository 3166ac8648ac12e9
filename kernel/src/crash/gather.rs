//! What goes into a record. The safest parts come first, as the kernel's state may be corrupt.

use core::fmt::Write as _;
use core::panic::{Location, PanicInfo};

use emb_trace_format::crash::{PendingItem, QueueHead, Registers, Summary, Tag, Writer};
use emb_trace_format::{FaultKind, Field, Nanos, ObjectId, Ticks};

use super::memory::{self, TRACE_BYTES};
use crate::config::{BUDGETS, CRASH_BYTES};
use crate::kernel::kernel;
use crate::lock::Locked;
use crate::stack::Region;
use crate::time::{self, clock};
use crate::trace::{self, Traced};
use crate::{Thread, WorkQueue, fault, port, temporal};

pub(crate) const FILE_BYTES: usize = 64;
pub(crate) const MESSAGE_BYTES: usize = CRASH_BYTES / 8;
const QUEUE_BYTES: usize = CRASH_BYTES / 6;

/// What went wrong, and where.
pub(crate) struct Cause<'c> {
    pub(crate) kind: FaultKind,
    /// The thread at fault, if it is not the running one.
    pub(crate) thread: Option<&'static Thread>,
    pub(crate) file: &'c [u8],
    pub(crate) line: u32,
    pub(crate) column: u32,
    pub(crate) message: Message<'c>,
}

pub(crate) enum Message<'c> {
    None,
    Text(&'c [u8]),
    Panic(&'c PanicInfo<'c>),
}

impl<'c> Cause<'c> {
    pub(crate) fn at(
        kind: FaultKind,
        location: Option<&'c Location<'c>>,
        message: Message<'c>,
    ) -> Self {
        Self {
            kind,
            thread: None,
            file: location.map_or(&[], |at| at.file().as_bytes()),
            line: location.map_or(0, Location::line),
            column: location.map_or(0, Location::column),
            message,
        }
    }
}

/// Writes the record. `last_event` may add to the trace before its tail is taken.
#[inline(never)]
pub(crate) fn write(
    lock: Locked<'_>,
    cause: &Cause<'_>,
    registers: &Registers,
    last_event: &dyn Fn(),
) {
    let kernel = kernel(lock);
    let uptime = kernel.booted.get().then(|| clock::stamp(lock).ticks);
    let mut summary = Summary {
        uptime: Ticks(uptime.unwrap_or(0)),
        exception: ObjectId(fault::exception_of(registers)),
        line: cause.line,
        column: cause.column,
        ..summary(lock, cause.kind)
    };
    // A record that follows no pointer stands until the whole one replaces it.
    memory::rewrite(lock, &mut |record| {
        begin(record, &summary, cause, registers)
    });

    let mut stack = Region::EMPTY;
    if let Some(thread) = cause
        .thread
        .or(kernel.started.get().then(|| kernel.current.get()))
    {
        stack = thread.state(lock).stack.get();
        summary.thread = thread.id(lock);
        summary.item = thread.state(lock).running_item.get().id(lock);
        (summary.stack_bottom, summary.stack_size) = (stack.bottom as u32, stack.bytes as u32);
    }
    memory::rewrite(lock, &mut |record| {
        begin(record, &summary, cause, registers);
        if let (true, FaultKind::Overrun, Some(thread)) = (BUDGETS, cause.kind, cause.thread) {
            let consumed = temporal::limits(lock, thread).last_overrun.get();
            let consumed = Nanos(clock::stamps_as_nanos(consumed));
            record.section(Tag::Consumed, usize::MAX, &mut |section| {
                consumed.write(&mut |word| section.word(word));
            });
        }
        stacks(record, registers, stack);
        last_event();
        #[cfg(feature = "trace")]
        super::events::add_last(lock, record);
        record.section(
            Tag::Message,
            MESSAGE_BYTES,
            &mut |section| match cause.message {
                Message::None => {}
                Message::Text(text) => section.bytes(text),
                // An error only says that the section is full.
                Message::Panic(info) => _ = write!(section, "{}", info.message()),
            },
        );
        if fault::overheard::last_frame().next().is_some() {
            record.section(Tag::Log, fault::overheard::FRAME_BYTES, &mut |section| {
                fault::overheard::last_frame().for_each(|byte| section.bytes(&[byte]));
            });
        }
        let threads = core::iter::successors(kernel.threads.get(), |thread| {
            thread.state(lock).next_started.get()
        });
        // The bound ends a list that has been made cyclic.
        for thread in threads.take(1024) {
            if let Some(queue) = thread.state(lock).queue.get() {
                pending_items(lock, record, queue, summary.uptime.0);
            }
        }
    });
}

pub(super) fn summary(lock: Locked<'_>, kind: FaultKind) -> Summary {
    let (firmware_version, reset_reason) = super::VERSION_AND_REASON.get(lock).get();
    Summary {
        kind_code: kind as u32,
        build_id: trace::known_build_id(lock).unwrap_or_else(port::build_id),
        boot: trace::boot_number(lock).into(),
        hz: time::stamp_hz(),
        uptime: Ticks(0),
        thread: ObjectId::NONE,
        exception: ObjectId::NONE,
        item: ObjectId::NONE,
        line: 0,
        column: 0,
        stack_bottom: 0,
        stack_size: 0,
        firmware_version,
        reset_reason,
    }
}

#[inline(never)]
pub(super) fn add_summary(record: &mut Writer<'_>, summary: &Summary) {
    record.section(Tag::Summary, usize::MAX, &mut |section| {
        summary.write(&mut |word| section.word(word));
    });
}

#[inline(never)]
fn begin(record: &mut Writer<'_>, summary: &Summary, cause: &Cause<'_>, registers: &Registers) {
    add_summary(record, summary);
    record.section(Tag::Registers, usize::MAX, &mut |section| {
        registers.write(&mut |word| section.word(word));
    });
    let file = cause
        .file
        .get(cause.file.len().saturating_sub(FILE_BYTES)..);
    record.section(Tag::File, FILE_BYTES, &mut |section| {
        section.bytes(file.unwrap_or_default());
    });
}

/// The stack at fault, and under a handler's that of the thread. They get what the rest cannot need.
fn stacks(record: &mut Writer<'_>, registers: &Registers, thread: Region) {
    let in_handler = fault::exception_of(registers) != 0 && !thread.bottom.is_null();
    let beneath = in_handler.then_some(registers.psp);
    for (from, share) in [
        (registers.get(Registers::SP), 1 + usize::from(in_handler)),
        (beneath, 1),
    ] {
        let Some(from) = from else { continue };
        let room = record
            .room()
            .saturating_sub(TRACE_BYTES + MESSAGE_BYTES + QUEUE_BYTES);
        let limit = (room >> (share - 1)) & !3;
        record.section(Tag::Stack, limit, &mut |section| {
            section.word(from);
            for word in fault::stack_words(from, thread).take(limit / 4) {
                section.word(word);
            }
        });
    }
}

fn pending_items(lock: Locked<'_>, record: &mut Writer<'_>, queue: &'static WorkQueue, now: u64) {
    let (state, running) = (
        queue.state(lock),
        queue.thread.state(lock).running_item.get(),
    );
    if running.is_none() && state.length.get() == 0 {
        return;
    }
    let head = QueueHead {
        queue: queue.id(lock),
        length: state.length.get(),
        running: running.id(lock),
        running_for: Ticks(running.map_or(0, |_| now.saturating_sub(state.started_at.get()))),
    };
    // One long queue leaves room for those after it.
    let limit = record.room() - record.room() / 4;
    record.section(Tag::Queue, limit.max(QueueHead::BYTES), &mut |section| {
        head.write(&mut |word| section.word(word));
        for work in state.items.iter(lock) {
            if section.room() < PendingItem::BYTES {
                break;
            }
            let item = PendingItem {
                item: work.id(lock),
                age: Ticks(now.saturating_sub(work.item(lock).submitted_at.get())),
            };
            item.write(&mut |word| section.word(word));
        }
    });
}
