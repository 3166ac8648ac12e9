//! Turns [`Input`]s into a [`Model`]: the one way in for live links, captures and raw bytes.

mod clock_watch;
mod repeats;
mod timeline;

use std::sync::Arc;

use crate::input::Input;
use crate::model::{Model, Notice, Observer};
use crate::stream::{Framer, Refusal};
use crate::symbols::{LogDecoder, SymbolTable, Symbols};
use timeline::Timeline;

/// An input with this many bytes and no stretch is refused without reading on.
const MAX_BYTES_WITHOUT_TRACE: u64 = 16 << 20;

/// One trace being decoded. A clone is a checkpoint that a replay can go on from.
pub struct Session {
    framer: Framer,
    timeline: Timeline,
    symbols: Arc<dyn Symbols>,
    log_decoder: Option<Box<dyn LogDecoder>>,
}

impl Clone for Session {
    fn clone(&self) -> Self {
        Self {
            framer: self.framer.clone(),
            timeline: self.timeline.clone(),
            symbols: self.symbols.clone(),
            log_decoder: None,
        }
    }
}

impl Session {
    /// A session that names things from `symbols`, wherever the trace is of their build.
    pub fn new(symbols: Arc<dyn Symbols>) -> Self {
        Self {
            framer: Framer::default(),
            timeline: Timeline::new(Model::new(symbols.clone())),
            symbols,
            log_decoder: None,
        }
    }

    /// The state after all that has been verified.
    pub fn model(&self) -> &Model {
        &self.timeline.model
    }

    /// Adds names that a capture holds. They must come before the bytes that use them.
    pub fn learn(&mut self, names: SymbolTable) {
        self.timeline.model.learn(names);
    }

    /// Counts log messages that a capture says could not be decoded.
    pub(crate) fn count_damaged_logs(&mut self, count: u64) {
        let damaged = &mut self.timeline.model.health.damaged_logs;
        *damaged = damaged.saturating_add(count);
    }

    /// Takes the next input, and tells `observer` what follows from it.
    pub fn feed(&mut self, input: &Input, observer: &mut impl Observer) {
        let timeline = &mut self.timeline;
        match input {
            Input::Trace(bytes) => self.feed_trace(bytes, observer),
            Input::LogBytes(bytes) => self.feed_log(bytes, observer),
            Input::Log(log) => timeline.hold_log(log.clone(), observer),
            Input::Snapshot(snapshot) => {
                timeline.hold_snapshot(snapshot.clone());
                timeline.catch_up(&self.framer, false, observer);
            }
            Input::Attached(attachment) => {
                timeline.end_bytes(&self.framer.cut(), observer);
                timeline.attach(*attachment, self.framer.position());
                self.log_decoder = None;
            }
            Input::EndOfBacklog => {
                timeline.end_backlog(self.framer.position());
                timeline.catch_up(&self.framer, true, observer);
            }
            Input::Reset => {
                timeline.end_bytes(&self.framer.cut(), observer);
                timeline.end_boot(observer);
                self.log_decoder = None;
            }
            Input::Halted => {
                timeline.halt(&self.framer, observer);
                timeline.catch_up(&self.framer, true, observer);
            }
            Input::Resumed => {
                timeline.model.halted = false;
                observer.notice(&timeline.model, &Notice::Resumed);
            }
            Input::HostTime(time) => {
                timeline.catch_up(&self.framer, true, observer);
                timeline.check_rate(*time, observer);
            }
        }
        observer.caught_up(self.model());
    }

    /// [`Self::feed`] for trace bytes that are not in a vector.
    pub fn feed_trace(&mut self, bytes: &[u8], observer: &mut impl Observer) {
        self.framer.push(bytes, |skipped, stretch| {
            self.timeline.take(skipped, stretch, observer);
        });
        observer.caught_up(self.model());
    }

    /// The input has ended: lists the unverified tail, and passes on what was held back.
    pub fn finish(&mut self, observer: &mut impl Observer) -> Result<(), Refusal> {
        let timeline = &mut self.timeline;
        timeline.catch_up(&self.framer, true, observer);
        let rest = self.framer.cut();
        let refusal = (self.framer.refusal()).filter(|_| timeline.model.health.boots == 0);
        match refusal {
            // A capture may well end within its first stretch.
            Some(Refusal::AllDamaged) if rest.tail().1.is_some() && rest.bytes < 4096 => {}
            Some(refusal) => return Err(refusal),
            None => {}
        }
        timeline.end_bytes(&rest, observer);
        timeline.catch_up(&self.framer, true, observer);
        timeline.release_logs(u64::MAX, observer);
        observer.caught_up(self.model());
        self.refusal().map_or(Ok(()), Err)
    }

    /// Why there is no point in feeding more, if that is so.
    pub fn refusal(&self) -> Option<Refusal> {
        if self.model().too_many_objects {
            Some(Refusal::TooManyObjects)
        } else if self.framer.position() > MAX_BYTES_WITHOUT_TRACE {
            self.framer.refusal()
        } else {
            None
        }
    }

    /// What the trace bytes so far seem to be, if they hold no stretch: a live view's hint.
    pub fn diagnosis(&self) -> Option<Refusal> {
        self.framer.refusal()
    }

    fn feed_log(&mut self, bytes: &[u8], observer: &mut impl Observer) {
        let model = &mut self.timeline.model;
        let other_build = |id| model.health.boots > 0 && id != model.boot.build_id;
        if self.symbols.build_id().is_some_and(other_build) {
            return;
        }
        if self.log_decoder.is_none() {
            self.log_decoder = self.symbols.log_decoder();
        }
        let mut logs = Vec::new();
        if let Some(decoder) = &mut self.log_decoder {
            model.health.damaged_logs += decoder.feed(bytes, &mut logs) as u64;
        }
        for log in logs {
            self.timeline.hold_log(log, observer);
        }
    }
}
