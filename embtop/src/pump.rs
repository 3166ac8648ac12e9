//! Moves the trace from its source to the recording and the state.

mod pace;

use std::time::{Duration, Instant};

use anyhow::Result;
use emb_debugger_plugin::server::Background;
use emb_decoder::capture::{CaptureError, Piece, Reader, Writer};
use emb_decoder::input::Input;
use emb_link::{Condition, Remote};
use parking_lot::Mutex;

use crate::plain::Transcript;
use crate::source::{Next, PIECE_BYTES, Source};
use crate::state::State;
use crate::trigger::Trigger;
use pace::Pace;

const REVIEW: Duration = Duration::from_millis(100);
/// Small pieces let a replay stop close to any time.
const FINE_BYTES: usize = 256;
/// After this long with no news of the target's time, `--duration` goes by the host's.
const STALL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Going,
    /// The source has no more, unless a replay seeks.
    Ended,
    /// `--duration` is up.
    Done,
}

pub struct Pump<'a> {
    source: Source,
    pub recorder: Option<Writer>,
    pub trigger: Trigger,
    pub gdb: Option<Background>,
    pub duration: Option<u64>,
    /// Collects what log mode prints.
    pub transcript: Option<Transcript>,
    state: &'a Mutex<State>,
    pace: Pace,
    /// The target time at which the backlog from before attach ended, once it has.
    attached: Option<u64>,
    /// The target time, and when it last changed.
    progress: (u64, Instant),
    reviewed: Instant,
    /// How much of a replayed file is in the recording, which a seek must not repeat.
    recorded: u64,
}

impl<'a> Pump<'a> {
    pub fn new(source: Source, trigger: Trigger, state: &'a Mutex<State>) -> Self {
        Self {
            source,
            recorder: None,
            trigger,
            gdb: None,
            duration: None,
            transcript: None,
            state,
            pace: Pace::new(),
            attached: Some(0),
            progress: (0, Instant::now()),
            reviewed: Instant::now(),
            recorded: 0,
        }
    }

    /// Takes one piece, or waits a moment for one.
    pub fn step(&mut self) -> Result<Flow> {
        if self.reviewed.elapsed() >= REVIEW {
            self.review();
        }
        let file = match &mut self.source {
            Source::File(reader) => Some(&mut **reader),
            _ => None,
        };
        let mut state = self.state.lock();
        let wait = self.pace.wait(&mut state, file)?;
        self.trigger.forget_if_rewound(&state);
        let is_fine =
            state.playback.is_some() && !self.pace.is_seeking() || self.duration.is_some();
        drop(state);
        if let Some(wait) = wait {
            std::thread::sleep(wait);
            return Ok(Flow::Going);
        }
        match self
            .source
            .next(if is_fine { FINE_BYTES } else { PIECE_BYTES })?
        {
            Next::Piece(piece) => self.take(piece),
            Next::Nothing => {}
            Next::End(reader) => {
                self.end(reader.as_deref())?;
                return Ok(self.duration.map_or(Flow::Ended, |_| Flow::Done));
            }
        }
        self.trigger.fire(self.state, false);
        Ok(if self.is_time_up() {
            Flow::Done
        } else {
            Flow::Going
        })
    }

    /// Frees the link, and takes what it still held.
    pub fn finish(&mut self) {
        // The debugger's breakpoints are taken out through the link.
        self.gdb = None;
        if let Source::Board(live) = std::mem::replace(&mut self.source, Source::Closed) {
            for input in live.finish() {
                self.take(Piece::Input(input));
            }
        }
        {
            let mut state = self.state.lock();
            let (session, mut observer) =
                state.observed((&mut self.transcript, self.trigger.observer()));
            // A link that carried no trace is reported, and is no failure.
            let _ = session.finish(&mut observer);
        }
        self.trigger.hurry();
        self.review();
    }

    /// Why the link has given up, if it has, as when QEMU ends.
    pub fn end_of_link(&self) -> Option<String> {
        let Source::Board(live) = &self.source else {
            return None;
        };
        let condition = live.status().condition;
        matches!(condition, Condition::Ended(_)).then(|| condition.to_string())
    }

    /// The memory of a board behind a probe.
    pub fn remote(&self) -> Option<Remote> {
        match &self.source {
            Source::Board(live) => live.remote(),
            _ => None,
        }
    }

    fn take(&mut self, piece: Piece<'_>) {
        if let Err(error) = self.record(&piece) {
            self.recorder = None;
            let mut state = self.state.lock();
            (state.failure, state.origin.recording) = (Some(error.to_string()), false);
        }
        let mut state = self.state.lock();
        if self.attached.is_none() {
            self.progress.1 = Instant::now();
        }
        self.attached = match &piece {
            Piece::Input(Input::Attached(link)) if link.marks_backlog && state.elapsed() == 0 => {
                None
            }
            Piece::Input(Input::EndOfBacklog | Input::Reset | Input::Attached(_)) => {
                self.attached.or(Some(state.elapsed()))
            }
            _ => self.attached,
        };
        state.feed(piece, &mut (&mut self.transcript, self.trigger.observer()));
    }

    fn record(&mut self, piece: &Piece<'_>) -> Result<(), CaptureError> {
        if let Source::File(reader) = &self.source {
            if reader.position() <= self.recorded {
                return Ok(());
            }
            self.recorded = reader.position();
        }
        match (&mut self.recorder, piece) {
            (Some(recorder), Piece::Input(input)) => recorder.write(input),
            (Some(recorder), Piece::Names(names)) => recorder.learn(names),
            _ => Ok(()),
        }
    }

    fn end(&mut self, pipe: Option<&Reader>) -> Result<()> {
        let mut state = self.state.lock();
        state
            .playback
            .iter_mut()
            .for_each(|playback| playback.ended = true);
        let (session, mut observer) =
            state.observed((&mut self.transcript, self.trigger.observer()));
        let verdict = match (&self.source, pipe) {
            (Source::File(reader), _) => reader.finish(session, &mut observer),
            (_, Some(reader)) => reader.finish(session, &mut observer),
            _ => Ok(()),
        };
        if !matches!(self.source, Source::File(_)) {
            self.source = Source::Closed;
        }
        Ok(verdict?)
    }

    fn review(&mut self) {
        self.reviewed = Instant::now();
        let mut state = self.state.lock();
        if let Source::Board(live) = &self.source {
            let status = live.status();
            // A slow attach is no stall.
            if status.condition == Condition::Connecting {
                self.progress.1 = self.reviewed;
            }
            let problem = (!status.condition.is_healthy()).then(|| status.condition.to_string());
            if (&problem, status.fullness) != (&state.origin.problem, state.origin.fullness) {
                (state.origin.problem, state.origin.fullness) = (problem, status.fullness);
                state.touch();
            }
        }
        while let Some(failure) = self.gdb.as_ref().and_then(Background::next_failure) {
            state.tell(format!("GDB's session failed: {failure:#}"));
        }
        state.review();
        drop(state);
        self.trigger.fire(self.state, true);
    }

    fn is_time_up(&mut self) -> bool {
        // The demo ends by itself, so that it can seal its trace first.
        let (Some(duration), false) = (self.duration, matches!(self.source, Source::Demo(_)))
        else {
            return false;
        };
        let elapsed = self.state.lock().elapsed();
        if elapsed != self.progress.0 {
            self.progress = (elapsed, Instant::now());
        }
        let stall = self.progress.1.elapsed();
        let is_stalled = stall > STALL && matches!(self.source, Source::Board(_));
        let watched = self
            .attached
            .map_or(0, |attached| elapsed.saturating_sub(attached));
        watched.saturating_add(if is_stalled {
            stall.as_nanos() as u64
        } else {
            0
        }) >= duration
    }
}
