//! Puts stretches, snapshots, halts and logs in order, and accounts for what is missing between them.

use std::collections::VecDeque;
use std::time::Duration;

use emb_trace_format::reader::Record;
use emb_trace_format::{Classes, Sync};

use super::clock_watch::ClockWatch;
use super::repeats::Repeats;
use crate::input::{Attachment, Restatement};
use crate::model::{Boot, Clock, ClockFault, Cursor, Model, Notice, Observer, Pause, Step};
use crate::stream::{Framer, Skipped, Stretch};
use crate::symbols::Log;

/// A banner and the end of a stretch that began before the capture are together shorter than this.
const MAX_LEAD_IN: u64 = 4096;
/// A full ring has fewer bytes free than a sync, the longest record and two seals.
const FULL_RING_SLACK: u64 = 160;
const MAX_HELD_LOGS: usize = 10_000;
const MAX_HELD_MARKS: usize = 256;
/// A halt may fall between reading the clock and recording, so it is in one of two steps of time.
const STEPS_IN_DOUBT: u8 = 2;

#[derive(Clone)]
pub(super) struct Timeline {
    pub model: Model,
    in_boot: bool,
    /// The time of the last sync or record. A snapshot may have taken the model past it.
    stream_ticks: u64,
    repeats: Repeats,
    /// Where the stretch starts that a snapshot has verified a part of.
    partly_played: Option<u64>,

    /// No stretch has come since the link was made, so bytes before one are no damage.
    leading_in: bool,
    /// Bytes before this offset were in the ring before the first attach.
    backlog_end: Option<u64>,
    backlog_start: u64,
    /// Where the last stretch ended, unless the ring was full there for want of a reader.
    end_with_room: Option<u64>,
    /// Where the first link's bytes begin, until a gap has been seen.
    first_fill: Option<u64>,
    /// The last stretch ended because the ring was full.
    overflowed: bool,
    /// It ended before anyone was reading.
    unread: bool,
    /// No byte can have gone missing since. A stretch that was sealed on time and left no room for
    /// another does not say that the ring is full, so this tells such a gap from the link's.
    intact: bool,
    /// It ended just where reading began, and had filled the ring.
    last_unread: bool,

    snapshots: VecDeque<Restatement>,
    logs: VecDeque<Log>,
    /// The byte offsets of halts within the open stretch.
    halts: VecDeque<u64>,
    steps_in_doubt: u8,
    watch: ClockWatch,
    clock_stopped: bool,
}

impl Timeline {
    pub fn new(model: Model) -> Self {
        Self {
            model,
            in_boot: false,
            stream_ticks: 0,
            repeats: Repeats::default(),
            partly_played: None,
            leading_in: true,
            backlog_end: None,
            backlog_start: 0,
            end_with_room: None,
            first_fill: Some(0),
            overflowed: false,
            unread: false,
            intact: false,
            last_unread: false,
            snapshots: VecDeque::new(),
            logs: VecDeque::new(),
            halts: VecDeque::new(),
            steps_in_doubt: 0,
            watch: ClockWatch::default(),
            clock_stopped: false,
        }
    }

    pub fn attach(&mut self, attachment: Attachment, position: u64) {
        self.model.health.sees_halts = attachment.sees_halts;
        self.model.halted = false;
        (self.leading_in, self.intact) = (true, false);
        self.watch.restart();
        if self.in_boot {
            // The core may have been halted while the link was down.
            (self.first_fill, self.steps_in_doubt) = (None, 0);
        } else if attachment.marks_backlog {
            (self.first_fill, self.backlog_end) = (None, Some(u64::MAX));
            self.backlog_start = position;
        } else {
            self.first_fill = Some(position);
        }
    }

    pub fn end_backlog(&mut self, position: u64) {
        self.backlog_end = self.backlog_end.map(|end| end.min(position));
        // The target had room when reading began, so what it drops from here on is lost.
        self.unread &= self.end_with_room != Some(position);
        self.watch.restart();
    }

    pub fn halt(&mut self, framer: &Framer, observer: &mut impl Observer) {
        if !framer.is_open() {
            self.steps_in_doubt = STEPS_IN_DOUBT;
        } else if self.halts.back() != Some(&framer.position()) {
            hold(&mut self.halts, framer.position());
        }
        self.watch.restart();
        let model = &mut self.model;
        (model.halted, model.boot.was_halted) = (true, true);
        model.health.halts += 1;
        observer.notice(model, &Notice::Halted);
    }

    pub fn hold_snapshot(&mut self, snapshot: Restatement) {
        if snapshot.hz != 0 {
            hold(&mut self.snapshots, snapshot);
        }
    }

    pub fn hold_log(&mut self, log: Log, observer: &mut impl Observer) {
        self.logs.push_back(log);
        if self.logs.len() > MAX_HELD_LOGS {
            self.release_log(observer);
        }
        if self.in_boot {
            self.release_logs(self.model.ticks, observer);
        }
    }

    /// Passes on the logs from before `ticks`.
    pub fn release_logs(&mut self, ticks: u64, observer: &mut impl Observer) {
        while (self.logs.front()).is_some_and(|log| log.ticks.unwrap_or(0) < ticks) {
            self.release_log(observer);
        }
    }

    fn release_log(&mut self, observer: &mut impl Observer) {
        let Some(log) = self.logs.pop_front() else {
            return;
        };
        let clock = self.model.boot.clock;
        let time = log.ticks.filter(|_| clock.hz() != 0).map(|t| clock.ns(t));
        observer.notice(&self.model, &Notice::Log { time, log: &log });
    }

    pub fn check_rate(&mut self, host: Duration, observer: &mut impl Observer) {
        let model = &self.model;
        if !self.in_boot || model.boot.simulated || model.halted || self.clock_stopped {
            return;
        }
        let hz = model.boot.clock.hz();
        if let Some(fault) = self.watch.compare(host, self.stream_ticks, hz) {
            self.report(fault, observer);
        }
    }

    fn report(&mut self, fault: ClockFault, observer: &mut impl Observer) {
        let before = self.model.health.clock_fault.replace(fault);
        let is_rate = |fault| matches!(fault, ClockFault::Rate { .. });
        if !(is_rate(fault) && before.is_some_and(is_rate)) {
            observer.notice(&self.model, &Notice::Clock(fault));
        }
    }

    /// Applies the snapshots that the stream has reached. If the ring has been `emptied` since they
    /// were taken, and no stretch is open, the events before them will never come.
    pub fn catch_up(&mut self, framer: &Framer, emptied: bool, observer: &mut impl Observer) {
        let checksum = self.snapshots.back().and_then(|last| last.open_checksum);
        if let Some(verified) = checksum.and_then(|sum| framer.open_up_to(sum)) {
            self.take(&Skipped::default(), &verified, observer);
        }
        self.apply_snapshots(observer);
        if !emptied || framer.is_open() {
            return;
        }
        while let Some(snapshot) = self.snapshots.front() {
            let sync = sync_of(snapshot, &self.model.boot);
            if self.is_same_boot(&sync) || !self.in_boot || self.leading_in {
                self.arrive(&sync, observer);
                self.apply_snapshots(observer);
            } else {
                // Only the stream or the link can say that the target has reset.
                self.snapshots.pop_front();
            }
        }
        if self.in_boot {
            self.release_logs(u64::MAX, observer);
        }
    }

    fn is_same_boot(&self, sync: &Sync) -> bool {
        let boot = &self.model.boot;
        self.in_boot
            && (sync.build_id, sync.boot, sync.hz) == (boot.build_id, boot.number, boot.clock.hz())
    }

    /// The event count of the next snapshot, if it is of this boot.
    fn next_snapshot(&self) -> Option<u64> {
        let snapshot = self.snapshots.front()?;
        (self.is_same_boot(&sync_of(snapshot, &self.model.boot))).then_some(snapshot.count)
    }

    fn apply_snapshots(&mut self, observer: &mut impl Observer) {
        while self.next_snapshot().is_some_and(|n| n <= self.model.count) {
            let Some(snapshot) = self.snapshots.pop_front() else {
                return;
            };
            if snapshot.count < self.model.count || snapshot.classes != self.model.boot.classes {
                continue;
            }
            // A halted core's timers may run on, but no time passes for its firmware.
            if self.steps_in_doubt == 0 && !self.model.halted {
                self.release_logs(snapshot.time, observer);
                self.model.advance(snapshot.time, observer);
            }
            for state in &snapshot.records {
                self.model.restate(state, snapshot.time, observer);
            }
        }
    }

    /// No more bytes will continue `rest`.
    pub fn end_bytes(&mut self, rest: &Skipped, observer: &mut impl Observer) {
        let (tail_bytes, tail) = rest.tail();
        self.skip(rest, tail_bytes, observer);
        if let Some(tail) = tail {
            self.list_unverified(&tail, observer);
        }
        self.partly_played = None;
    }

    pub fn end_boot(&mut self, observer: &mut impl Observer) {
        if self.in_boot {
            self.release_logs(u64::MAX, observer);
            self.model.forget();
            observer.cut(&self.model);
        }
        self.snapshots.clear();
        (self.in_boot, self.leading_in, self.model.halted) = (false, true, false);
    }

    /// Counts as damage what is neither lead-in nor the last `spared` bytes.
    fn skip(&mut self, skipped: &Skipped, spared: u64, observer: &mut impl Observer) {
        let lead_in = match skipped.before_sync {
            bytes @ ..=MAX_LEAD_IN if self.leading_in => bytes,
            _ => 0,
        };
        self.damage(skipped.bytes.saturating_sub(lead_in + spared), observer);
    }

    fn damage(&mut self, bytes: u64, observer: &mut impl Observer) {
        if bytes > 0 {
            self.intact = false;
            self.model.health.damaged_bytes += bytes;
            observer.notice(&self.model, &Notice::Damage { bytes });
        }
    }

    /// Plays `tail` on a copy of the model, so that its events have names and contexts.
    fn list_unverified(&mut self, tail: &Stretch<'_>, observer: &mut impl Observer) {
        struct AsUnverified<'a>(&'a mut dyn Observer, u64);
        impl Observer for AsUnverified<'_> {
            fn event(&mut self, model: &Model, step: &Step) {
                self.0.unverified(model, step);
                self.1 += 1;
            }

            fn notice(&mut self, model: &Model, notice: &Notice<'_>) {
                if let Notice::Log { .. } = notice {
                    self.0.notice(model, notice);
                }
            }
        }

        let mut scratch = self.clone();
        let mut listing = AsUnverified(observer, 0);
        let partly_played = self.partly_played.is_some();
        if partly_played || !self.is_same_boot(&tail.sync) || tail.sync.count >= self.model.count {
            scratch.play(tail, partly_played, &mut listing);
            self.logs = scratch.logs;
        }
        self.model.health.unverified += listing.1;
    }

    /// Takes a verified stretch, or the verified part of the open one.
    pub fn take(&mut self, skipped: &Skipped, stretch: &Stretch<'_>, observer: &mut impl Observer) {
        if self.model.too_many_objects {
            return;
        }
        let sync = &stretch.sync;
        let continued = self.partly_played == Some(stretch.offset);
        let goes_back = sync.count < self.model.count || sync.time < self.stream_ticks;
        // An empty stretch can be repeated without going back, and then does no harm.
        if goes_back && !continued && self.is_same_boot(sync) && self.repeats.has(stretch) {
            self.skip(skipped, 0, observer);
            return self.damage(stretch.bytes(), observer);
        }
        if skipped.bytes > 0 && !continued {
            if self.in_boot && self.starts_boot(sync) {
                self.end_bytes(skipped, observer);
            } else {
                self.skip(skipped, 0, observer);
            }
        }
        self.leading_in = false;
        self.play(stretch, continued, observer);
        self.partly_played = stretch.seal.is_none().then_some(stretch.offset);
        if stretch.seal.is_some() || !continued {
            self.repeats.played(stretch);
        }

        if let Some((seal, _)) = stretch.seal {
            self.model.health.bytes += stretch.bytes();
            let end = stretch.offset + stretch.bytes();
            let ring = u64::from(sync.ring_bytes);
            let fills_ring = |start| (end - start..=end - start + FULL_RING_SLACK).contains(&ring);
            (self.overflowed, self.intact) = (seal.overflowed, true);
            let was_full = seal.overflowed || fills_ring(self.backlog_start);
            self.end_with_room = (!was_full).then_some(end);
            self.last_unread = self.backlog_end == Some(end) && was_full
                || self.first_fill.is_some_and(fills_ring);
            self.unread = self.backlog_end.is_some_and(|backlog| end < backlog)
                || seal.overflowed && self.last_unread;
        }
    }

    /// Where RAM was not retained the boot number may repeat, but the count or the time goes back.
    fn starts_boot(&self, sync: &Sync) -> bool {
        !self.is_same_boot(sync)
            || sync.count < self.model.count
            || sync.count > self.model.count && sync.time < self.stream_ticks
    }

    /// Brings the model to the place that `sync` describes.
    fn arrive(&mut self, sync: &Sync, observer: &mut impl Observer) {
        if self.starts_boot(sync) {
            self.begin_boot(sync, observer);
        } else if sync.count > self.model.count {
            self.cross_gap(sync, observer);
        } else if sync.time < self.stream_ticks {
            // Every time that the model holds is of the old count.
            self.model.forget();
            self.model.jump(sync.time, observer);
            self.report(ClockFault::Backwards, observer);
        } else {
            self.pass_time(sync.time, observer);
        }
        if sync.classes != self.model.boot.classes {
            self.model.forget();
            self.model.boot.classes = sync.classes;
            self.model.jump(self.model.ticks, observer);
            observer.notice(&self.model, &Notice::Classes(sync.classes));
        }
        let model = &mut self.model;
        model.health.recorded = model.health.recorded | sync.classes;
        model.health.not_recorded = model.health.not_recorded | Classes::ALL.without(sync.classes);
        (model.boot.ring_bytes, model.boot.simulated) = (sync.ring_bytes, sync.simulated);
        model.resume(sync.thread, sync.exception);
    }

    fn begin_boot(&mut self, sync: &Sync, observer: &mut impl Observer) {
        if self.in_boot {
            // Logs of the new boot may be waiting already; they start where the stamps go back.
            let mut last = self.model.ticks;
            while let Some(ticks) = self.logs.front().map(|log| log.ticks.unwrap_or(last))
                && ticks >= last
            {
                last = ticks;
                self.release_log(observer);
            }
        }
        let boot = Boot {
            build_id: sync.build_id,
            number: sync.boot,
            clock: Clock::new(sync.hz),
            simulated: sync.simulated,
            ring_bytes: sync.ring_bytes,
            classes: sync.classes,
            was_halted: self.model.halted,
        };
        self.model.begin_boot(boot, sync.count == 0);
        self.model.count = sync.count;
        self.model.jump(sync.time, observer);
        self.repeats = Repeats::joining(sync);
        self.watch = ClockWatch::default();
        (self.in_boot, self.clock_stopped) = (true, false);
        (self.overflowed, self.intact, self.steps_in_doubt) = (false, false, 0);
        self.unread = self.backlog_end == Some(u64::MAX);
        self.stream_ticks = 0;
        let ours = |s: &Restatement| (s.build_id, s.boot) == (sync.build_id, sync.boot);
        if let Some(first) = self.snapshots.iter().position(ours) {
            self.snapshots.drain(..first);
        }
        observer.notice(&self.model, &Notice::Boot);
        if sync.count > 0 {
            self.model.health.before_attach += sync.count;
            observer.notice(&self.model, &Notice::BeforeAttach(sync.count));
        }
        self.release_logs(sync.time, observer);
    }

    fn cross_gap(&mut self, sync: &Sync, observer: &mut impl Observer) {
        let (count, since) = (sync.count - self.model.count, self.model.now());
        self.repeats
            .missed(self.model.count, self.stream_ticks, sync);
        self.release_logs(sync.time, observer);
        let model = &mut self.model;
        model.forget();
        model.count = sync.count;
        model.jump(sync.time.max(model.ticks), observer);
        self.first_fill = None;
        if self.unread || self.intact && self.last_unread {
            model.health.before_attach += count;
            self.watch.restart();
            return observer.notice(model, &Notice::BeforeAttach(count));
        }
        // A link that sees halts reads the ring itself, so it cannot drop whole stretches.
        let overflowed = self.overflowed || self.intact && model.health.sees_halts;
        model.health.lost = model.health.lost.saturating_add(count);
        model.health.gaps += 1;
        model.health.overflows += u64::from(overflowed);
        let lost = Notice::Lost {
            count,
            since,
            overflowed,
        };
        observer.notice(model, &lost);
    }

    /// No event was raised until `ticks`.
    fn pass_time(&mut self, ticks: u64, observer: &mut impl Observer) {
        self.release_logs(ticks, observer);
        if self.steps_in_doubt > 0 && ticks > self.model.ticks {
            self.steps_in_doubt -= 1;
            self.model.jump(ticks, observer);
        } else {
            self.model.advance(ticks, observer);
        }
    }

    /// If `continued`, the model has had the first events of `stretch` already.
    fn play(&mut self, stretch: &Stretch<'_>, continued: bool, observer: &mut impl Observer) {
        let mut cursor = Cursor {
            words: stretch.records,
            ticks: stretch.sync.time,
        };
        if continued {
            let mut count = stretch.sync.count;
            while count < self.model.count
                && let Ok(record) = Record::take(&mut cursor.words)
            {
                count += u64::from(record.is_counted());
                cursor.ticks = cursor.ticks.saturating_add(record.delta);
            }
        } else {
            self.arrive(&stretch.sync, observer);
        }

        let mut stopped_from = self.watch.stopped_from(stretch);
        let stays_stopped = stopped_from.is_some();
        let end = stretch.offset + stretch.bytes();
        let mut next_ticks = None;
        loop {
            let next_halt = |halts: &VecDeque<u64>| {
                (halts.front().filter(|&&at| at <= end)).map(|&at| stretch.count_at(at))
            };
            while next_halt(&self.halts).is_some_and(|count| count <= self.model.count) {
                self.halts.pop_front();
                self.steps_in_doubt = STEPS_IN_DOUBT;
            }
            self.apply_snapshots(observer);
            if let Some(ticks) = next_ticks {
                self.pass_time(ticks, observer);
            }
            if (stopped_from.take_if(|from| *from <= self.model.count)).is_some() {
                self.stop_clock(observer);
            }
            if cursor.words.is_empty() {
                break;
            }
            let counts = [next_halt(&self.halts), self.next_snapshot(), stopped_from];
            let pause = Pause {
                count: counts.into_iter().flatten().min().unwrap_or(u64::MAX),
                ticks: match self.logs.front() {
                    _ if self.steps_in_doubt > 0 => self.model.ticks,
                    Some(log) => log.ticks.unwrap_or(0).max(self.model.ticks),
                    None => u64::MAX,
                },
            };
            next_ticks = self.model.play(&mut cursor, pause, observer);
            if next_ticks.is_none() {
                // Anything left is malformed. The next sync's count shows the events in it as lost.
                self.damage(cursor.words.len() as u64 * 4, observer);
                cursor.words = &[];
            }
        }

        self.stream_ticks = cursor.ticks;
        if let Some((seal, _)) = stretch.seal {
            self.pass_time(cursor.ticks.saturating_add(seal.quiet.into()), observer);
        }
        if self.clock_stopped && !stays_stopped {
            self.clock_stopped = false;
            self.model.jump(self.model.ticks, observer);
        }
    }

    fn stop_clock(&mut self, observer: &mut impl Observer) {
        self.model.unbroken_since = u64::MAX;
        if !std::mem::replace(&mut self.clock_stopped, true) {
            observer.cut(&self.model);
            self.report(ClockFault::Stopped, observer);
        }
    }
}

fn hold<T>(held: &mut VecDeque<T>, next: T) {
    if held.len() == MAX_HELD_MARKS {
        held.pop_front();
    }
    held.push_back(next);
}

/// The sync that the target would have sent in place of `snapshot`.
fn sync_of(snapshot: &Restatement, boot: &Boot) -> Sync {
    Sync {
        build_id: snapshot.build_id,
        boot: snapshot.boot,
        classes: snapshot.classes,
        hz: snapshot.hz,
        time: snapshot.time,
        count: snapshot.count,
        exception: snapshot.exception,
        thread: snapshot.thread,
        ring_bytes: boot.ring_bytes,
        simulated: boot.simulated,
        spilled: false,
    }
}
