//! Perfetto's protobuf trace: slices for threads, interrupts and handlers, and arrows between them.

mod packets;
mod tracks;

use emb_trace_format::{Event, ObjectId, PartitionRun, SubmitResult, WaitReason};

use super::{Axis, Export};
use crate::listing::{self, Buffer, Field};
use crate::model::{
    Context, Incident, IrqIx, ItemIx, Known, Model, Notice, Observer, PartitionIx, Per, Restraint,
    Step, ThreadIx, Woke, Work,
};
use crate::symbols::printable;
use crate::units::counted;
use packets::{Mark, Packets, Value};
use tracks::{Track, Tracks, label};

/// What an interned text is of. Below these are the kinds of events.
const NAME: u64 = 256 << 32;
const SITE: u64 = 257 << 32;
const LABEL: u64 = 258 << 32;
const VARIABLE: u64 = 259 << 32;

/// See the [module](self).
pub struct Perfetto {
    tracks: Tracks,
    axis: Axis,
    /// Where the trace broke off before the last cut.
    broke_off: u64,
    /// The thread whose slice is open.
    running: Option<ThreadIx>,
    last_arrow: u64,
    /// The arrow that starts at the event in progress.
    leaving: u64,
    /// The arrows that end where an item starts or a thread runs.
    to_items: Per<ItemIx, u64>,
    to_threads: Per<ThreadIx, u64>,
    lengths: Per<ThreadIx, Known<u32>>,
}

impl Default for Perfetto {
    fn default() -> Self {
        Self {
            tracks: Tracks::new(),
            axis: Axis::default(),
            broke_off: 0,
            running: None,
            last_arrow: 0,
            leaving: 0,
            to_items: Per::default(),
            to_threads: Per::default(),
            lengths: Per::default(),
        }
    }
}

#[inline(never)]
fn annotate(packets: &mut Packets, model: &Model, key: &str, field: Field<'_>) {
    let value = match field {
        Field::Name(id) => packets.interned(NAME | u64::from(id.0), || model.label(id)),
        Field::Label(id) => packets.interned(LABEL | u64::from(id.0), || label(model, id)),
        Field::Variable(address) => {
            let name = || model.symbols().variable_label(address);
            packets.interned(VARIABLE | u64::from(address), name)
        }
        Field::Site(id) => {
            let line = || model.site_label(model.site(id)).unwrap_or_default();
            packets.interned(SITE | u64::from(id.0), line)
        }
        Field::Bits(number, _) | Field::Address(number) => Value::Unsigned(number.into()),
        Field::Number(number) | Field::Nanos(number) => Value::Unsigned(number),
        Field::Signed(number) => Value::Signed(number.into()),
        Field::Flag(true) => Value::Flag(true),
        Field::Word(word) => Value::Text(word),
        Field::Text(text) => return packets.annotate(key, Value::Text(&printable(text))),
        Field::Flag(false) | Field::Absent | Field::Unknown => return,
    };
    packets.annotate(key, value);
}

impl Perfetto {
    #[inline]
    fn begin_slice(
        &mut self,
        model: &Model,
        track: Track,
        of: ObjectId,
        time: u64,
    ) -> &mut Packets {
        let packets = self.tracks.mark(model, Mark::Begin, track, time);
        packets.name(NAME | u64::from(of.0), || model.label(of))
    }

    #[inline]
    fn follow_thread(&mut self, model: &Model, time: u64) {
        if self.running != model.running_thread() {
            self.change_thread(model, time);
        }
    }

    #[inline(never)]
    fn change_thread(&mut self, model: &Model, time: u64) {
        if let Some(before) = std::mem::replace(&mut self.running, model.running_thread()) {
            self.tracks.end_slice(Track::Thread(before), time);
        }
        if let Some(thread) = self.running {
            let arrow = std::mem::take(self.to_threads.at(thread));
            let slice = self.begin_slice(model, Track::Thread(thread), model[thread].id, time);
            slice.flow(arrow, true).end();
        }
    }

    #[inline]
    fn follow_length(&mut self, model: &Model, queue: ThreadIx) {
        let length = model[queue].queue.length();
        if std::mem::replace(self.lengths.at(queue), length) != length
            && let Some(length) = length
        {
            let counter = self.tracks.mark(
                model,
                Mark::Counter,
                Track::Length(queue),
                self.axis.covered,
            );
            counter.counter_value(length.into()).end();
        }
    }

    fn new_arrow(&mut self) -> u64 {
        self.last_arrow += 1;
        self.leaving = self.last_arrow;
        self.leaving
    }

    fn start_handler(&mut self, model: &Model, work: Work) {
        let Some(item) = work.item else { return };
        let (track, now) = (Track::Queue(work.queue), self.axis.covered);
        let arrow = std::mem::take(self.to_items.at(item));
        let slice = self.begin_slice(model, track, model[item].id, now);
        annotate(
            slice,
            model,
            "latency_ns",
            work.ns.map_or(Field::Unknown, Field::Nanos),
        );
        slice.flow(arrow, true).end();
        self.follow_length(model, work.queue);
    }

    /// An event that is no slice, named by its kind and the first thing that it names.
    #[inline(never)]
    fn instant(&mut self, model: &Model, step: &Step) {
        let track = Track::of_event(model, step);
        let packets = self
            .tracks
            .mark(model, Mark::Instant, track, self.axis.covered);
        let mut subject = None;
        listing::fields(
            model,
            step,
            #[cfg_attr(not(debug_assertions), inline(always))]
            |key, field| match (field, subject) {
                (Field::Name(id), None) if key != "next" => subject = Some(id),
                _ => annotate(packets, model, key, field),
            },
        );
        let key =
            u64::from(step.event.first_kind()) << 32 | u64::from(subject.unwrap_or_default().0);
        let name = listing::name(&step.event);
        packets.name(key, || {
            subject.map_or(name.into(), |id| format!("{name} {}", model.label(id)))
        });
        packets.flow(std::mem::take(&mut self.leaving), false).end();
    }

    #[inline(never)]
    fn draw(&mut self, model: &Model, step: &Step) {
        let now = self.axis.covered;
        let interrupt = |context| match Track::of(model, context) {
            Track::Interrupt(irq) => Some::<IrqIx>(irq),
            _ => None,
        };
        match (step.event, step.work) {
            (Event::Switch { .. } | Event::QueueIdle { .. }, _) => {}
            (Event::IsrEnter { exception }, _) => {
                let track = Track::of(model, model.context());
                self.begin_slice(model, track, exception, now).end();
            }
            (Event::IsrExit { .. }, _) | (Event::TimerReturn { .. }, _) => {
                if let Some(irq) = interrupt(step.context) {
                    self.tracks.end_slice(Track::Interrupt(irq), now);
                }
            }
            (
                Event::TimerExpire {
                    timer, calls: true, ..
                },
                _,
            ) if !step.untraced && interrupt(step.context).is_some() => {
                self.begin_slice(model, Track::of(model, step.context), timer, now)
                    .end();
            }
            (Event::WorkStart { .. } | Event::WorkStartPrompt { .. }, Some(work)) => {
                self.start_handler(model, work);
            }
            (Event::WorkEnd { .. } | Event::WorkEndIdle { .. }, Some(work)) => {
                self.tracks.end_slice(Track::Queue(work.queue), now);
                self.follow_length(model, work.queue);
            }
            (Event::SpanBegin { label: id }, _) => {
                let span = self
                    .tracks
                    .mark(model, Mark::Begin, Track::Span(step.context, id), now);
                span.name(LABEL | u64::from(id.0), || label(model, id))
                    .end();
            }
            (Event::SpanEnd { label }, _) => {
                self.tracks.end_slice(Track::Span(step.context, label), now)
            }
            (Event::Value { label, value }, _) => {
                let counter = self
                    .tracks
                    .mark(model, Mark::Counter, Track::Value(label), now);
                counter.counter_value(value.into()).end();
            }
            (Event::WorkSubmit { item, .. } | Event::WorkCancel { item, .. }, _) => {
                let item = model.items().find(item);
                if let (
                    Some(item),
                    Event::WorkSubmit {
                        result: SubmitResult::Queued | SubmitResult::Resubmitted,
                        ..
                    },
                ) = (item, step.event)
                {
                    *self.to_items.at(item) = self.new_arrow();
                }
                self.instant(model, step);
                if let Some(queue) = item.and_then(|item| model[item].queue) {
                    self.follow_length(model, queue);
                }
            }
            (Event::ObjectReset { .. }, _) => {
                self.instant(model, step);
                (model.queues()).for_each(|(queue, _)| self.follow_length(model, queue));
            }
            _ => self.instant(model, step),
        }
        self.follow_thread(model, now);
    }

    /// Draws what was going on before the trace could show it.
    fn restated(&mut self, model: &Model) {
        for (index, thread) in model.queues() {
            let track = Track::Queue(index);
            if let Some(item) = thread
                .queue
                .running_item()
                .filter(|_| !self.tracks.is_open(track))
            {
                self.begin_slice(model, track, model[item].id, self.axis.covered)
                    .end();
            }
            self.follow_length(model, index);
        }
        for (index, _) in model.partitions().iter() {
            self.follow_partition(model, index);
        }
    }

    fn follow_partition(&mut self, model: &Model, partition: PartitionIx) {
        let (track, now) = (Track::Partition(partition), self.axis.covered);
        if model[partition].run != Some(PartitionRun::Stopped) {
            self.tracks.end_slice(track, now);
        } else if !self.tracks.is_open(track) {
            let slice = self.tracks.mark(model, Mark::Begin, track, now);
            slice.name_once("stopped").end();
        }
    }
}

impl Observer for Perfetto {
    #[inline]
    fn advance(&mut self, model: &Model, _: u64) {
        self.follow_thread(model, self.axis.covered);
        self.axis.advance(model);
    }

    fn cut(&mut self, model: &Model) {
        self.broke_off = self.axis.covered;
        self.tracks.end_all_slices(self.broke_off);
        self.axis.cut(model);
        (self.running, self.to_items, self.to_threads, self.lengths) = Default::default();
    }

    #[inline]
    fn event(&mut self, model: &Model, step: &Step) {
        self.draw(model, step);
    }

    #[inline]
    fn woke(&mut self, model: &Model, woke: &Woke) {
        // The submit's own arrow leads to a queue that was waiting for work.
        let for_work = woke
            .wait
            .is_some_and(|wait| wait.reason == WaitReason::Work);
        if !for_work
            && woke.context != Context::Unknown
            && model.running_thread() != Some(woke.thread)
        {
            *self.to_threads.at(woke.thread) = self.new_arrow();
        }
    }

    fn exited(&mut self, _: &Model, thread: ThreadIx) {
        for track in [Track::Queue(thread), Track::Restraint(thread)] {
            self.tracks.end_slice(track, self.axis.covered);
        }
        *self.to_threads.at(thread) = 0;
    }

    fn incident(&mut self, model: &Model, incident: &Incident) {
        if let Incident::Faulted(partition, _)
        | Incident::Stopped(partition, _)
        | Incident::Restarted(partition, _) = *incident
        {
            self.follow_partition(model, partition);
        }
    }

    fn restrained(&mut self, model: &Model, thread: ThreadIx, _: u64) {
        let (track, now) = (Track::Restraint(thread), self.axis.covered);
        self.tracks.end_slice(track, now);
        let name = match model[thread].protection.restraint() {
            Some(Restraint::Suspended) => "suspended",
            Some(Restraint::Demoted) => "demoted",
            Some(Restraint::Throttled) => "throttled",
            None => return,
        };
        let slice = self.tracks.mark(model, Mark::Begin, track, now);
        slice.name_once(name).end();
    }

    fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
        let Some((name, time)) = listing::notice(model, notice) else {
            return self.restated(model);
        };
        let now = self.axis.place(time.unwrap_or(model.now()));
        let (mark, track, time, name) = match *notice {
            Notice::Lost { count, .. } => {
                let name = format!("gap: {} lost", counted(count, "event"));
                (Mark::Begin, Track::Trace, self.broke_off, name)
            }
            Notice::Log { log, .. } => {
                (Mark::Instant, Track::Log, now, printable(&log.text).into())
            }
            _ => (Mark::Instant, Track::Trace, now, name.into()),
        };
        if let Notice::Boot = notice {
            self.tracks.packets.forget_texts();
        }
        let packets = self.tracks.mark(model, mark, track, time).name_once(&name);
        listing::notice_fields(model, notice, |key, field| {
            annotate(packets, model, key, field)
        });
        packets.end();
        if let Mark::Begin = mark {
            self.tracks.end_slice(track, now);
        }
    }
}

impl Export for Perfetto {
    fn ready(&mut self) -> impl Iterator<Item = &mut Buffer> {
        [&mut self.tracks.packets.out].into_iter()
    }

    fn finish(&mut self, _: &Model) {
        self.tracks.end_all_slices(self.axis.covered);
    }
}
